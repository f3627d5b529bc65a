// The filter by text, id and outcome. The gateway searches the texts, since only it has them all.

import { get } from "./api.js";
import { incompleteReason } from "./format.js";

const TESTS = {
  "": () => true,
  incomplete: incompleteReason,
  "cache missed": (request) => request.cache_miss?.tokens,
};

export class Filter {
  #search = document.getElementById("search");
  #outcome = document.getElementById("outcome");

  constructor(onChange) {
    this.#search.addEventListener("input", onChange);
    this.#outcome.addEventListener("change", onChange);
  }

  get isSet() {
    return Boolean(this.#search.value.trim() || this.#outcome.value);
  }

  /** Returns the requests that pass. */
  async apply(requests) {
    const text = this.#search.value.trim();
    const outcome = this.#outcome.value;
    const passing = requests.filter(TESTS[outcome] ?? ((request) => request.outcome === outcome));
    if (!text) return passing;
    const found = new Set(await get("search", { text }));
    return passing.filter((request) => found.has(request.request_id));
  }
}
