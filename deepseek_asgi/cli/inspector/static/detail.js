// One request's page. Its history and diff are drawn once, and the rest is patched as it runs.

import { get } from "./api.js";
import { answers, history } from "./conversation.js";
import { Diff } from "./diff.js";
import { element, patch } from "./dom.js";
import { dotted } from "./format.js";
import { bodyLink, cache, changes, facts, failure, title, unlinkedRows } from "./overview.js";

const COPIED_MS = 1500;
const SLOTS = [
  "title",
  "facts",
  "failure",
  "cache",
  "changes",
  "history",
  "answers",
  "attempts",
  "columns",
  "diff",
];
const DELIVERIES = {
  got: "The upstream got",
  unconfirmed: "Sent to the upstream, with no reply",
  unreached: "The upstream was never reached. It would have got",
  replayed: "Looked up in the recording",
  flattened: "Made into a single prompt for the upstream",
};

export class Detail {
  #root = document.getElementById("detail");
  #slots;
  #request = null;
  #diff;
  // The attempt that the reader has picked. Without one, the latest is shown.
  #attempt = null;
  // What the history and the diff were drawn from.
  #drawn = {};
  #visits = new Map();

  constructor({ onChoose, onChange }) {
    this.#root.addEventListener("click", (event) => {
      const button = event.target.closest("button");
      if (!button) return;
      const { row, cause, request, answer, attempt } = button.dataset;
      if (button.id === "copy") this.#copy(button);
      else if (row) this.#diff.goTo(Number(row));
      else if (cause) this.#visitNext(cause);
      else if (answer) this.#slots.answers.scrollIntoView();
      else if (request) onChoose(request);
      else if (attempt) {
        this.#attempt = Number(attempt);
        onChange();
      }
    });
  }

  /** Brings the page up to date with a request's row. `isWanted` says if it still is, after a wait. */
  async show(summary, isWanted) {
    const id = summary.request_id;
    const shown = this.#request?.summary.request_id === id ? this.#request : null;
    const attempt = shown ? this.#attempt : null;
    const stageOf = (each) => [each.outcome, each.attempts, each.size, each.model].join();
    const isDrawn =
      shown &&
      stageOf(shown.summary) === stageOf(summary) &&
      (attempt ?? shown.attempt) === shown.attempt;
    if (isDrawn && summary.outcome !== "running") return;
    const fetched = await (isDrawn ? get(`${id}/progress`) : get(id, { attempt }));
    if (!fetched || !isWanted()) return;
    // It has moved on since its row was fetched, so the next poll fetches all of it.
    if (isDrawn && stageOf(fetched.summary) !== stageOf(summary)) return;
    if (!shown) this.#reset();
    this.#request = { ...shown, ...fetched };
    if (!isDrawn) this.#drawTexts();
    this.#patchProgress();
  }

  #reset() {
    const slots = Object.fromEntries(
      SLOTS.map((name) => [name, element(name === "facts" ? "dl" : "div", { "data-slot": name })]),
    );
    slots.facts.className = "facts";
    slots.copy = element("button", { id: "copy" }, "Copy as curl");
    const { title: heading, copy, ...rest } = slots;
    this.#root.replaceChildren(element("div", "row top", heading, copy), ...Object.values(rest));
    this.#root.scrollTop = 0;
    this.#slots = slots;
    this.#attempt = null;
    this.#drawn = {};
    this.#visits.clear();
  }

  #drawTexts() {
    const request = this.#request;
    const isSent = request.attempts.length > 0;
    if (this.#differs("history", request.conversation)) {
      const content = request.conversation.length && [
        element("h2", "", "Conversation"),
        history(request.conversation),
      ];
      this.#slots.history.replaceChildren(element("div", "", content));
    }
    if (this.#differs("diff", [request.sections, isSent, this.#attempt])) {
      this.#diff = new Diff(request, isSent);
      this.#slots.diff.replaceChildren(this.#diff.node);
    }
  }

  #differs(slot, data) {
    const previous = this.#drawn[slot];
    this.#drawn[slot] = JSON.stringify(data);
    return previous !== this.#drawn[slot];
  }

  #patchProgress() {
    const request = this.#request;
    const slots = this.#slots;
    slots.copy.hidden = !request.curl;
    patch(slots.title, title(request.summary));
    patch(slots.facts, facts(request.summary));
    patch(slots.failure, failure(request));
    patch(slots.cache, cache(request));
    patch(slots.changes, changes(request, this.#diff));
    patch(slots.answers, answers(request));
    patch(
      slots.attempts,
      (request.summary.size || request.attempts.length > 1) && attempts(request),
    );
    patch(slots.columns, request.summary.size && columns(request));
  }

  #visitNext(cause) {
    const rows = unlinkedRows(this.#diff, cause);
    const visits = this.#visits.get(cause) ?? 0;
    this.#visits.set(cause, visits + 1);
    this.#diff.goTo(rows[visits % rows.length].number);
  }

  async #copy(button) {
    const copying = navigator.clipboard.writeText(this.#request.curl);
    const done = this.#request.is_kept ? "Copied" : "Copied, without the body";
    button.textContent = await copying.then(
      () => done,
      () => "Could not copy",
    );
    setTimeout(() => (button.textContent = "Copy as curl"), COPIED_MS);
  }
}

function attempts({ attempts, attempt: current }) {
  const button = ({ error, upstream, choice }, number) => {
    const words = [
      `Attempt ${number + 1}`,
      upstream && `upstream ${upstream + 1}`,
      choice && `choice ${choice + 1}`,
      error,
    ];
    return element(
      "button",
      { "data-attempt": number, "aria-pressed": `${number === current}` },
      dotted(words),
    );
  };
  return [
    element("h2", "", "Request"),
    attempts.length > 1 && element("div", "attempts", attempts.map(button)),
  ];
}

function columns(request) {
  const { summary, attempt: number } = request;
  if (!request.is_kept) {
    const isArriving = summary.outcome === "running" && !summary.model;
    return element(
      "p",
      "notice",
      isArriving
        ? "The body is arriving."
        : "The body was not kept: it is an upload, is too large, or never came whole.",
    );
  }
  const attempt = request.attempts[number];
  const link = (side) => bodyLink(summary.request_id, side, side === "sent" ? null : number, "raw");
  const nothing =
    summary.outcome === "running"
      ? "Nothing has gone to the upstream yet"
      : "Nothing went to the upstream";
  const hasBody = !request.is_too_large && request.sections.fields.rows.length;
  return [
    element(
      "div",
      "sides",
      element("h3", "", "The client sent ", link("sent")),
      element(
        "h3",
        { id: "delivery" },
        attempt
          ? [
              `${DELIVERIES[delivery(request, attempt)]}, at ${attempt.path} `,
              hasBody && link("upstream"),
            ]
          : nothing,
      ),
    ),
    request.is_too_large && element("p", "notice", "This request is too large to compare."),
  ];
}

function delivery(request, attempt) {
  if (request.is_replayed) return "replayed";
  return attempt.is_single_prompt && attempt.delivery === "got" ? "flattened" : attempt.delivery;
}
