// Polls the gateway, and decides which request is shown.

import { get } from "./api.js";
import { setUpComposer } from "./composer.js";
import { Detail } from "./detail.js";
import { patch } from "./dom.js";
import { Filter } from "./filter.js";
import { List } from "./list.js";
import { totals } from "./totals.js";

const POLL_MS = 1000;
const POLL_WHILE_RUNNING_MS = 200;

class Page {
  #follow = document.getElementById("follow");
  #status = document.getElementById("status");
  #filter = new Filter(() => this.refresh());
  #list = new List((id) => this.#hold(id));
  #detail = new Detail({ onChoose: (id) => this.#hold(id), onChange: () => this.refresh() });
  // All requests and those that pass the filter, the newest first.
  #all = [];
  #shown = [];
  #isFollowing = true;
  #currentId = null;
  #displayedId = null;
  #timer;
  #isPolling = false;
  #isStale = false;

  constructor() {
    this.#follow.addEventListener("click", () => {
      this.#isFollowing = !this.#isFollowing;
      this.#draw();
      this.refresh();
    });
    // Whoever touches a request is reading it.
    for (const type of ["pointerdown", "wheel", "keydown", "focusin"]) {
      const hold = () => this.#isFollowing && this.#displayedId && this.#hold(this.#displayedId);
      document.getElementById("detail").addEventListener(type, hold, { passive: true });
    }
    setUpComposer({
      onSending: () => {
        this.#isFollowing = true;
        this.refresh();
      },
      onStarted: () => this.refresh(),
    });
  }

  /** Polls now, or straight after the poll that is under way. */
  async refresh() {
    this.#isStale = this.#isPolling;
    if (this.#isPolling) return;
    clearTimeout(this.#timer);
    this.#isPolling = true;
    try {
      await this.#poll();
    } catch (error) {
      console.warn(error);
      patch(this.#status, "The gateway doesn't answer. If it was restarted, open its new link.");
    }
    this.#isPolling = false;
    const isRunning = this.#all.some((request) => request.outcome === "running");
    const wait = isRunning && !document.hidden ? POLL_WHILE_RUNNING_MS : POLL_MS;
    this.#timer = setTimeout(() => this.refresh(), this.#isStale ? 0 : wait);
  }

  async #poll() {
    const all = await get("requests");
    this.#shown = await this.#filter.apply(all);
    this.#all = all;
    this.#draw();
    const id = this.#currentId;
    const current = all.find((request) => request.request_id === id);
    patch(
      this.#status,
      id && !current && "The gateway no longer keeps the request that was chosen.",
    );
    if (!current) return;
    await this.#detail.show(current, () => id === this.#currentId);
    if (id === this.#currentId) this.#displayedId = id;
  }

  #hold(id) {
    this.#isFollowing = false;
    this.#currentId = id;
    this.#draw();
    this.refresh();
  }

  #draw() {
    if (this.#isFollowing) this.#currentId = this.#shown[0]?.request_id ?? this.#currentId;
    this.#list.show(this.#all, this.#shown, this.#currentId, this.#filter.isSet);
    patch(document.getElementById("totals"), totals(this.#shown, this.#all));
    const newer = this.#all.findIndex((request) => request.request_id === this.#currentId);
    const holding = `Holding this request${newer > 0 ? ` · ${newer} newer` : ""}`;
    patch(this.#follow, this.#isFollowing ? "Following the newest" : holding);
    this.#follow.ariaPressed = String(this.#isFollowing);
    this.#follow.title = this.#isFollowing ? "Hold this request" : "Follow the newest";
  }
}

new Page().refresh();
