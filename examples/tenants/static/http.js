// Requests to the app and to its gateway, as the user who is logged in.

export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Return a `catch` handler that turns one status into null, and passes any other error on. */
export function ignore(status) {
  return (error) => {
    if (error.status !== status) throw error;
    return null;
  };
}

export async function send(method, path, { body, signal } = {}) {
  const headers = { authorization: `Bearer ${localStorage.token}`, "content-type": "application/json" };
  const reply = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (reply.ok) return reply;
  // The gateway's errors have OpenAI's shape, the app's have FastAPI's, and a proxy's have neither.
  const { error, detail } = await reply.json().catch(() => ({}));
  throw new HttpError(reply.status, error?.message ?? detail ?? `The server answered ${reply.status}.`);
}

export async function get(path) {
  return (await send("GET", path)).json();
}

export async function post(path, body) {
  return (await send("POST", path, { body })).json();
}

/** Return all pages of a list. */
export async function list(path, order) {
  const found = [];
  const query = new URLSearchParams({ order, limit: 100 });
  for (;;) {
    const page = await get(`${path}?${query}`);
    found.push(...page.data);
    if (!page.has_more) return found;
    query.set("after", page.last_id);
  }
}

/** Yield a stream's events. `EventSource` won't do, since it can't send a token. */
export async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  for (;;) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = (unfinishedLine + value).split("\n");
    unfinishedLine = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}
