// Fetches from the gateway. A request's own numbers arrive inside strings, so none is rounded here.

const TIMEOUT_MS = 30_000;

/** Returns a resource, or null if the gateway no longer keeps it. */
export async function get(path, query = {}) {
  const response = await fetch(address(path, query), { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok && response.status !== 404) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

export function address(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  return given.size ? `${path}?${given}` : path;
}
