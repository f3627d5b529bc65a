// The top of a request's page: its figures, its error, why the cache missed, and its changes.

import { address } from "./api.js";
import { placeOf } from "./diff.js";
import { element, marked } from "./dom.js";
import { bytes, count, dotted, money, outcome, seconds, share } from "./format.js";

const LINKED_PLACES = 4;

export function title(summary) {
  const route = summary.error === "unknown_url" ? "No such route" : summary.route;
  const ids = [
    summary.address,
    summary.request_id,
    summary.trace_id && `trace ${summary.trace_id}`,
  ];
  return [
    element("h2", "", dotted([route, summary.model, summary.client])),
    element("small", "", dotted(ids)),
  ];
}

export function facts(summary) {
  const about = summary.estimated ? "about " : "";
  const [className, word] = outcome(summary);
  const entries = {
    Outcome: element(
      "span",
      className,
      className === "running" ? word : `${summary.status} ${summary.error ? className : word}`,
    ),
    "First token": seconds(summary.time_to_first_token),
    Duration: seconds(summary.duration),
    Size: bytes(summary.size),
    "Tokens in": about + count(summary.prompt_tokens),
    "Cache hits": share(summary.cache_hit_tokens, summary.prompt_tokens),
    "Tokens out": `${about}${count(summary.completion_tokens)} (${count(summary.reasoning_tokens)} reasoning)`,
    Cost: summary.cost === null ? "–" : money(summary.cost, summary.currency),
    Caller: summary.caller,
  };
  return Object.entries(entries).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value)),
  );
}

export function failure({ error, excerpt, summary }) {
  if (!error) return null;
  const fields = ["code", "param"].filter((name) => error[name]);
  return [
    element("h2", "", "Error"),
    element(
      "div",
      "error",
      element("p", "text", error.message),
      element(
        "p",
        "",
        fields.map((name) =>
          element("span", name, `${name}: `, element("code", "", `${error[name]}`)),
        ),
      ),
    ),
    excerpt && excerptOf(excerpt, summary.request_id),
  ];
}

function excerptOf(
  { side, place, before, marked: text, after, skipped_before: ahead, skipped_after: behind },
  id,
) {
  const whose = side === "sent" ? "The client's body" : "The body for the upstream";
  const where = text ? `, at ${place ?? "its first fault"}` : "";
  const skipped = (number) =>
    number && element("span", "skipped", `… ${count(number)} characters not shown …`);
  return element(
    "figure",
    "excerpt",
    element("figcaption", "", `${whose}${where}. `, bodyLink(id, side, null, "Open all of it")),
    element(
      "pre",
      "",
      skipped(ahead),
      before,
      text && element("mark", "", text),
      after,
      skipped(behind),
    ),
  );
}

export function bodyLink(id, side, attempt, label) {
  return element("a", { href: address(`${id}/${side}`, { attempt }), target: "_blank" }, label);
}

export function cache({ summary, cache_change: change, sections }) {
  const { cache_miss: miss, previous_id: previousId } = summary;
  if (!previousId) return null;
  const previous = element(
    "button",
    { class: "link", "data-request": previousId },
    "previous turn",
  );
  if (!miss)
    return element(
      "p",
      "hint",
      summary.prompt_tokens
        ? "Nothing that the cache depends on has changed since the "
        : "See the ",
      previous,
      ".",
    );
  const cost = miss.cost === null ? "" : ` (${money(miss.cost, summary.currency)})`;
  const row = sections.messages.rows.find(({ after }) =>
    after.some((place) => place.endsWith(`[${miss.index}]`)),
  );
  const loss = miss.tokens
    ? `About ${count(miss.tokens)} tokens${cost} were lost.`
    : "The cache hit all the same.";
  return [
    element("h2", "", miss.tokens ? "Why the cache missed" : "What changed in the prompt"),
    element(
      "div",
      "miss",
      element(
        "p",
        "",
        `${miss.description} ${loss} See the `,
        previous,
        row && [", or ", rowLink(row)],
        ".",
      ),
      element(
        "div",
        "sides",
        element("h3", "", "The previous turn had"),
        element("h3", "", "This turn has"),
      ),
      element(
        "div",
        "sides",
        element("pre", "before", marked(change[0], "del")),
        element("pre", "after", marked(change[1], "ins")),
      ),
    ),
  ];
}

/** Lists the request's changes, and the other causes in its diff, each with links to its places. */
export function changes(request, diff) {
  const reported = request.changes.map(({ name, description }) => [name, description]);
  const described = new Map([...reported, ...Object.entries(request.causes)]);
  if (!described.size) return null;
  const inAnswer = new Set(
    request.changes.filter((change) => change.is_in_answer).map((change) => change.name),
  );
  const entries = [...described].map(([name, description]) => {
    // A translation is everywhere.
    const isTranslation = name.endsWith("-via-chat");
    const rows = isTranslation ? [] : diff.rowsOf(name);
    const hasNoPlace = !(
      isTranslation ||
      rows.length ||
      inAnswer.has(name) ||
      request.is_too_large
    );
    const more = rows.length - LINKED_PLACES;
    const places = [
      rows.slice(0, LINKED_PLACES).map(rowLink),
      more > 0 &&
        element("button", { class: "link", "data-cause": name }, `next of ${count(more)} more`),
      inAnswer.has(name) &&
        element("button", { class: "link", "data-answer": "true" }, "in the answer"),
      hasNoPlace && element("small", "", "It edits nothing in the request below."),
    ];
    const words = description
      .split("`")
      .map((piece, at) => (at % 2 ? element("code", "", piece) : piece));
    return [
      element("dt", "", name),
      element("dd", "", words, " ", element("span", "places", places)),
    ];
  });
  return [element("h2", "", "Changes"), element("dl", "changes", entries)];
}

/** Returns the places of a cause that have no link of their own. */
export const unlinkedRows = (diff, cause) => diff.rowsOf(cause).slice(LINKED_PLACES);

function rowLink(row) {
  const place = placeOf(row);
  return element(
    "button",
    { class: "link", "data-row": row.number },
    place.startsWith("tools[") ? row.title : place,
  );
}
