// Shows messages as they read: the history as the client sent it, and the answer.

import { element, fold } from "./dom.js";
import { count, ending, plural } from "./format.js";

const NEWEST_MESSAGES = 3;
const LONG_TEXT = 1200;
const LONG_TEXT_LINES = 12;

export const ORIGINS = {
  store: "from the store",
  hook: "from a hook",
  summary: "from a compaction",
};

/** Returns a history, of which all but the end is folded. */
export function history(messages) {
  const earlier = messages.length > NEWEST_MESSAGES + 2 ? messages.slice(0, -NEWEST_MESSAGES) : [];
  return [
    earlier.length &&
      fold("stretch", plural(earlier.length, "earlier message"), () => earlier.map(message)),
    messages.slice(earlier.length).map(message),
  ];
}

/** Returns the answer of each choice. It holds no fold, so that it can be patched as it grows. */
export function answers({ answers, summary }) {
  return answers.map((parts, choice) => {
    const notice = ending(summary, choice);
    return element(
      "article",
      "message answer",
      element("h3", "", answers.length > 1 ? `answer ${choice + 1}` : "answer"),
      parts.map((each) => part(each, (text) => text)),
      notice && element("p", "notice", notice),
    );
  });
}

function message({ role, place, origin, parts }) {
  return element(
    "article",
    "message",
    element(
      "h3",
      "",
      role,
      place && element("code", "", place),
      origin && element("span", "badge source", ORIGINS[origin]),
    ),
    parts.map((each) => part(each, shortened)),
  );
}

function part({ kind, text, cut, name, call_id: callId, arguments: given }, show) {
  const rest = cut && element("span", "notice", ` … and ${count(cut)} more characters.`);
  const id = callId && element("code", "id", callId);
  if (kind === "call")
    return element(
      "div",
      "call",
      element("pre", "", element("b", "", name), "(", show(text), rest, ")"),
      id,
    );
  if (kind !== "result") return element("div", `text ${kind}`, show(text), rest);
  const call = name
    ? ["Result of ", element("code", "", `${name}(${given ?? ""})`)]
    : "Result of no call in this history";
  return element(
    "div",
    "result",
    element("p", "answers", element("span", "preview", call), id),
    element("pre", "", show(text), rest),
  );
}

function shortened(text) {
  const lines = text.slice(0, LONG_TEXT).split("\n").slice(0, LONG_TEXT_LINES);
  // A cut between the halves of a surrogate pair would show a character that isn't there.
  const start = lines.join("\n").replace(/[\ud800-\udbff]$/, "");
  if (text.length - start.length < 200) return text;
  return [
    start,
    fold("rest", `${count(text.length - start.length)} more characters`, () =>
      text.slice(start.length),
    ),
  ];
}
