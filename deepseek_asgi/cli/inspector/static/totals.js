// Adds up requests, for the whole list and for each conversation.

import { element } from "./dom.js";
import { dotted, money, plural, share, short } from "./format.js";

const sum = (items, read) => items.reduce((total, item) => total + (read(item) ?? 0), 0);

/** Returns what some requests cost, or nothing if none has a price. */
export function costOf(requests) {
  const priced = requests.filter((request) => request.cost);
  return (
    priced.length &&
    money(
      sum(priced, (request) => request.cost),
      priced[0].currency,
    )
  );
}

/** Returns the totals of the requests that are shown, out of `all`. */
export function totals(requests, all) {
  const [prompt, hits, completion] = ["prompt_tokens", "cache_hit_tokens", "completion_tokens"].map(
    (field) => sum(requests, (request) => request[field]),
  );
  const about = requests.some((request) => request.estimated) ? "~" : "";
  const shown = requests.length < all.length ? `${requests.length} of ` : "";
  const tokens = `${about}${short(prompt)} tokens in, ${share(hits, prompt)} cached, ${short(completion)} out`;
  return [
    element("strong", "", dotted([shown + plural(all.length, "request"), costOf(requests)])),
    element("span", "", tokens),
    missesOf(requests.filter((request) => request.cache_miss?.tokens)),
  ];
}

function missesOf(requests) {
  if (!requests.length) return null;
  const tokens = sum(requests, (request) => request.cache_miss.tokens);
  const cost = sum(requests, (request) => request.cache_miss.cost);
  const lost = `~${short(tokens)} tokens${cost ? `, ${money(cost, requests[0].currency)}` : ""}`;
  return element(
    "span",
    "missed",
    `${requests.length} cache ${requests.length > 1 ? "misses" : "miss"}: ${lost}`,
  );
}
