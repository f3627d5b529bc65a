// Shows what the client sent beside what the upstream got, by field, tool and message.

import { get } from "./api.js";
import { ORIGINS } from "./conversation.js";
import { element, fold, marked } from "./dom.js";
import { count, plural } from "./format.js";

const NOUNS = { fields: "field", tools: "tool", messages: "message" };
// So many changed messages are open from the start, beginning with the newest.
const OPENED_ROWS = 3;
// Neighbours with the same change are folded too, once there are more than this.
const ALIKE_ROWS = 4;

export class Diff {
  #request;
  #isSent;
  // By a row's number: a function that unfolds its stretch, and its node once that exists.
  #unfolders = new Map();
  #nodes = new Map();

  /** `isSent` says whether there is an upstream's side at all. */
  constructor(request, isSent) {
    this.#request = request;
    this.#isSent = isSent;
    this.node = element(
      "div",
      "diff",
      Object.keys(NOUNS).map((name) => this.#section(name)),
    );
    const edited = request.sections.messages.rows.filter((row) => row.state === "changed");
    for (const row of edited.slice(-OPENED_ROWS)) this.#nodes.get(row.number)?.reveal();
  }

  /** Returns the rows that a cause has acted on. */
  rowsOf(cause) {
    return Object.values(this.#request.sections).flatMap(({ rows }) =>
      rows.filter((row) => row.causes.includes(cause)),
    );
  }

  /** Opens a row, and takes the reader there. */
  async goTo(number) {
    await this.#unfolders.get(number)?.();
    const node = this.#nodes.get(number);
    await node.reveal();
    node.firstChild.focus({ preventScroll: true });
    node.scrollIntoView({ block: "start" });
  }

  #section(name) {
    const { rows, unlisted } = this.#request.sections[name];
    if (!rows.length) return null;
    // Fields have no order, so the plain ones can share one fold.
    const ordered = name === "fields" ? rows.toSorted((a, b) => isPlain(a) - isPlain(b)) : rows;
    return element(
      "section",
      { "data-section": name },
      element("h3", "", name),
      stretches(ordered).map((stretch) => this.#stretch(stretch, NOUNS[name])),
      unlisted && element("p", "notice", `${count(unlisted)} more are not listed.`),
    );
  }

  #stretch(rows, noun) {
    const [first] = rows;
    if (rows.length <= (isPlain(first) ? 1 : ALIKE_ROWS)) return rows.map((row) => this.#row(row));
    let label = [plural(rows.length, noun), this.#badges(first)];
    if (isPlain(first) && this.#isSent) {
      const isTranslated = rows.some((row) => row.state === "translated");
      label = `${plural(rows.length, noun)} ${isTranslated ? "only translated" : "unchanged"}`;
    }
    const node = fold(`stretch ${isPlain(first) ? "" : first.state}`, label, () =>
      rows.map((row) => this.#row(row)),
    );
    for (const row of rows) this.#unfolders.set(row.number, node.reveal);
    return node;
  }

  #row(row) {
    const label = [
      element("code", "place", placeOf(row)),
      row.title !== placeOf(row) && element("b", "", row.title),
      element("span", "preview", row.gist),
      this.#badges(row),
    ];
    const node = fold(`entry ${row.state}${row.is_moved ? " moved" : ""}`, label, () =>
      this.#sides(row),
    );
    this.#nodes.set(row.number, node);
    return node;
  }

  #badges(row) {
    const source = ORIGINS[row.origin];
    const isNamed = row.state !== "same" && !(source && row.state === "added");
    const causes = row.causes.filter(
      (cause) => !(source && cause === row.origin) && !isTranslation(cause, row),
    );
    return element(
      "span",
      "badges",
      causes.map((cause) =>
        element("code", { class: "cause", title: this.#request.causes[cause] }, cause),
      ),
      source && element("span", "badge source", source),
      row.is_moved && element("span", "badge moved", "moved"),
      isNamed && element("span", `badge ${row.state}`, row.state),
    );
  }

  async #sides(row) {
    const { summary, attempt } = this.#request;
    const hunks = await get(`${summary.request_id}/row`, { attempt, number: row.number }).catch(
      () => null,
    );
    if (!hunks) return element("p", "notice", "The gateway no longer has this request.");
    const isOneText = row.state === "same";
    const isUnmarked =
      row.state === "translated" || (ORIGINS[row.origin] && row.causes.length === 1);
    const hasBoth = hunks.some(([, before]) => before.join(""));
    const note =
      row.origin &&
      hasBoth &&
      element(
        "p",
        "hint",
        `The left side is as it came ${ORIGINS[row.origin] ?? `from ${row.origin}`}.`,
      );
    const className = `hunks${isOneText ? " single" : ""}${isUnmarked ? " unmarked" : ""}`;
    return element(
      "div",
      className,
      note,
      hunks.map((each) => hunk(each, isOneText)),
    );
  }
}

/** Returns where a row is, such as `messages[4] → [2]`. */
export function placeOf(row) {
  const [before, after] = [row.before, row.after].map(range);
  if (!before || !after || before === after) return before || after || row.title;
  const [name] = before.split("[");
  return `${before} → ${after.startsWith(`${name}[`) ? after.slice(name.length) : after}`;
}

function range(places) {
  if (places.length < 2) return places[0];
  return `${places[0].slice(0, -1)}–${places.at(-1).split("[").at(-1)}`;
}

function isPlain(row) {
  return (
    !row.is_moved && (row.state === "translated" || (row.state === "same" && !row.causes.length))
  );
}

// Beside a repair, the translation goes without saying.
const isTranslation = (cause, row) =>
  cause.endsWith("-via-chat") && (row.causes.length > 1 || row.state === "translated");

function stretches(rows) {
  const kindOf = (row) => (isPlain(row) ? "" : `${row.state} ${row.is_moved} ${row.causes}`);
  const found = [];
  for (const row of rows) {
    if (found.length && kindOf(found.at(-1)[0]) === kindOf(row)) found.at(-1).push(row);
    else found.push([row]);
  }
  return found;
}

/** Marks all but the JSON's own indentation. After a `\n`, spaces belong to a string. */
function markedLines(texts, tag) {
  return texts.map((text, position) =>
    position % 2 ? marked(["", ...text.split(/(?<!\\n)(\n +)/)], tag) : text,
  );
}

function hunk([kind, before, after], isOneText) {
  const sides = () =>
    element(
      "div",
      `sides ${kind}`,
      element("pre", "before", markedLines(before, "del")),
      !isOneText && element("pre", "after", markedLines(after, "ins")),
    );
  if (kind !== "folded") return sides();
  return fold("lines", plural(before[0].split("\n").length, "unchanged line"), sides);
}
