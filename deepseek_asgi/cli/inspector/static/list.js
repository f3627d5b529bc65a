// The list of requests, in which the turns of a conversation stand together.

import { arrange, element, patch } from "./dom.js";
import { bytes, dotted, money, outcome, plural, startTime } from "./format.js";
import { costOf } from "./totals.js";

// A long loop shows only its newest turns, until it is expanded.
const NEWEST_TURNS = 6;

export class List {
  #root = document.getElementById("requests");
  // By request id: the row's node, and the conversation that the request was found to be a turn of.
  #rows = new Map();
  #turns = new Map();
  #groups = new Map();
  #order = [];
  #isPressed = false;
  #redraw = () => {};

  constructor(onChoose) {
    this.#root.addEventListener("click", (event) => {
      const button = event.target.closest("button");
      if (button?.dataset.id) onChoose(button.dataset.id);
      else if (button) this.#toggle(button.closest(".group"));
    });
    this.#root.addEventListener("keydown", (event) => {
      const id = this.#neighbour(event.target.dataset.id, event.key);
      if (!id) return;
      event.preventDefault();
      onChoose(id);
      this.#rows.get(id).firstChild.focus();
    });
    // A row that moved between a press and its release would miss the click.
    this.#root.addEventListener("pointerdown", (event) => (this.#isPressed = event.button === 0));
    for (const type of ["pointerup", "pointercancel"])
      addEventListener(type, () => (this.#isPressed = false));
  }

  /** Shows `shown`, which are some of `all`. Both have the newest first. */
  show(all, shown, currentId, isFiltered) {
    this.#redraw = () => this.show(all, shown, currentId, isFiltered);
    if (this.#isPressed) return;
    this.#placeInConversations(all);
    const members = new Map();
    for (const request of shown) {
      const { conversation } = this.#turns.get(request.request_id);
      if (!members.has(conversation)) members.set(conversation, []);
      members.get(conversation).push(request);
    }
    this.#order = [...members.values()].flat().map((request) => request.request_id);
    const tabStop = this.#order.includes(currentId) ? currentId : this.#order[0];
    for (const conversation of this.#groups.keys())
      if (!members.has(conversation)) this.#groups.delete(conversation);
    const focused = document.activeElement;
    const groups = [...members].map(([conversation, requests]) =>
      this.#group(conversation, requests, { currentId, tabStop, isFiltered }),
    );
    arrange(this.#root, groups);
    // A running request joins its conversation once it has been sent.
    if (focused.isConnected && focused !== document.activeElement)
      focused.focus({ preventScroll: true });
  }

  #placeInConversations(all) {
    const turns = new Map();
    for (const request of all.toReversed()) {
      const id = request.request_id;
      const previous = turns.get(request.previous_id);
      // Once its first turn has been dropped, a conversation goes on under the name that it had.
      let turn = this.#turns.get(id) ?? { conversation: {}, number: 1 };
      if (previous) turn = { conversation: previous.conversation, number: previous.number + 1 };
      turn.conversation.title ||= request.preview;
      turn.conversation.client ||= request.client;
      turns.set(id, turn);
    }
    for (const id of this.#rows.keys()) if (!turns.has(id)) this.#rows.delete(id);
    this.#turns = turns;
  }

  #group(conversation, requests, { currentId, tabStop, isFiltered }) {
    if (!this.#groups.has(conversation)) {
      const parts = [element("div", "heading"), element("ol", ""), element("button", "more")];
      this.#groups.set(conversation, element("li", "group", parts));
    }
    const group = this.#groups.get(conversation);
    const [heading, rows, more] = group.children;
    const isConversation = requests.some((request) => request.previous_id) || requests.length > 1;
    group.classList.toggle("turns", isConversation);
    const figures = [conversation.client, plural(requests.length, "turn"), costOf(requests)];
    patch(
      heading,
      isConversation && [line("preview", conversation.title), line("", dotted(figures))],
    );

    const isExpanded = group.classList.contains("expanded");
    const reach = Math.max(
      NEWEST_TURNS,
      requests.findIndex((request) => request.request_id === currentId) + 1,
    );
    const visible = isExpanded || isFiltered ? requests : requests.slice(0, reach);
    arrange(
      rows,
      visible.map((request) => this.#row(request, isConversation, currentId, tabStop)),
    );
    const left = requests.length - visible.length;
    more.hidden = !(left || (isExpanded && !isFiltered));
    patch(more, left ? `Show ${plural(left, "earlier turn")}` : "Show fewer turns");
    return group;
  }

  #row(request, isTurn, currentId, tabStop) {
    const id = request.request_id;
    if (!this.#rows.has(id))
      this.#rows.set(id, element("li", "", element("button", { class: "request", "data-id": id })));
    const row = this.#rows.get(id);
    const button = row.firstChild;
    const number = isTurn && this.#turns.get(id).number;
    const state = `${request.outcome} ${number}`;
    if (row.dataset.state !== state || request.outcome === "running")
      patch(button, rowContent(request, number));
    row.dataset.state = state;
    button.ariaCurrent = String(id === currentId);
    button.tabIndex = id === tabStop ? 0 : -1;
    return row;
  }

  #toggle(group) {
    group.classList.toggle("expanded");
    this.#redraw();
  }

  #neighbour(id, key) {
    const position = this.#order.indexOf(id);
    const moves = {
      ArrowDown: position + 1,
      ArrowUp: position - 1,
      Home: 0,
      End: this.#order.length - 1,
    };
    return position >= 0 && this.#order[moves[key]];
  }
}

const line = (className, ...children) => element("span", className, children);

function rowContent(request, number) {
  const isWarmUp =
    request.address.startsWith("WebSocket") && request.outcome === "completed" && !request.attempts;
  let title = request.preview || request.address || request.route;
  if (request.answers_to)
    title = [line("quiet", "Result of "), request.answers_to, line("quiet", ` ${request.preview}`)];
  if (isWarmUp) title = line("quiet", "Warm-up, for which no model is asked");
  const figures = [
    request.messages > 1 && `${request.messages} msgs`,
    request.size && bytes(request.size),
    request.cost && money(request.cost, request.currency),
    request.changes.length && plural(request.changes.length, "change"),
  ];
  return [
    line(
      "row",
      line("preview", number && line("number", `${number}`), title),
      element("time", "", startTime(request)),
    ),
    line("preview reply", request.answer && `→ ${request.answer}`),
    element(
      "small",
      "",
      line(...outcome(request)),
      figures.filter(Boolean).map((figure) => line("", figure)),
    ),
    request.cache_miss?.tokens ? missLine(request.cache_miss) : null,
  ];
}

function missLine({ changed, index }) {
  const place = index === null ? "" : `[${index}]`;
  return element("small", "missed", `cache missed: ${changed}${place} changed`);
}
