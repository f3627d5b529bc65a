// Whatever a request holds enters the page as a text node, through `element`. Nothing is parsed as HTML.

const POLL_MS = 1000;
const POLL_WHILE_RUNNING_MS = 200;

const list = document.getElementById("requests");
const detail = document.getElementById("detail");
const status = document.getElementById("status");
const composer = document.getElementById("composer");
const message = document.getElementById("message");

let chosenId = null; // Null follows the newest request.
let settledId = null; // Shown in its final state, so there is no need to fetch it again.
let timer;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const seconds = (value) => (value === null ? "–" : `${value.toFixed(2)} s`);
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));

function listRow(request) {
  const time = new Date(Date.parse(request.ended_at) - request.duration * 1000);
  return [
    element("span", "preview", request.preview || request.route),
    element(
      "small", "row",
      element("span", request.outcome, request.error ?? request.outcome),
      element("span", "preview", request.model),
      element("span", "", time.toLocaleTimeString([], { hour12: false })),
    ),
  ];
}

// Rows are updated in place, so that the one with the keyboard's focus keeps it.
function showList(requests, currentId) {
  const rows = new Map([...list.children].map((row) => [row.dataset.id, row]));
  for (const request of requests.toReversed()) {
    let row = rows.get(request.request_id);
    rows.delete(request.request_id);
    if (!row) {
      row = element("li", "", element("button"));
      row.dataset.id = request.request_id;
      list.prepend(row);
    }
    const button = row.firstChild;
    if (!row.dataset.outcome || row.dataset.outcome === "running") button.replaceChildren(...listRow(request));
    row.dataset.outcome = request.outcome;
    button.ariaCurrent = String(request.request_id === currentId);
    button.tabIndex = request.request_id === currentId ? 0 : -1;
  }
  for (const gone of rows.values()) gone.remove();
}

function facts(summary) {
  const about = summary.estimated ? "about " : "";
  const share = summary.prompt_tokens && summary.cache_hit_tokens / summary.prompt_tokens;
  const entries = {
    Outcome: element("span", summary.outcome, summary.outcome === "running" ? "running" : `${summary.status} ${summary.outcome}`),
    "First token": seconds(summary.time_to_first_token),
    Duration: seconds(summary.duration),
    "Tokens in": `${about}${summary.prompt_tokens}`,
    "Cache hits": `${Math.round(share * 100)}%`,
    "Tokens out": `${about}${summary.completion_tokens} (${summary.reasoning_tokens} reasoning)`,
    Cost: summary.cost === null ? "–" : `${summary.cost.toFixed(6)} ${summary.currency}`,
    Attempts: String(summary.attempts),
    Caller: summary.caller,
  };
  const pairs = Object.entries(entries).map(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return element("dl", "facts", pairs.map((pair) => element("div", "", pair)));
}

function contentText(content) {
  if (!Array.isArray(content)) return content ? asText(content) : "";
  return content.map((part) => part?.text ?? part?.refusal ?? `[${part?.type}]`).join("\n");
}

// One function for chat's messages and for Responses' items.
function historyItem(item, className) {
  const isReasoning = item.type === "reasoning";
  const reasoning = isReasoning ? contentText(item.content) || contentText(item.summary) : item.reasoning_content;
  const text = isReasoning ? "" : contentText(item.content ?? item.output);
  const calls = [
    ...(Array.isArray(item.tool_calls) ? item.tool_calls : []).map((call) => call.function ?? call.custom),
    item.function_call,
    item.type?.endsWith?.("_call") && item,
  ].filter(Boolean);
  return element(
    "article", `message ${className}`,
    element("h3", "", item.role ?? item.type),
    reasoning && element("p", "text reasoning", asText(reasoning)),
    text && element("p", "text", text),
    calls.map((call) => element("pre", "", `${call.name ?? call.type}(${asText(call.arguments ?? call.input ?? "")})`)),
  );
}

// Marks the lines that the other side lacks.
function side(title, value, other, mark) {
  const bare = (line) => line.trim().replace(/,$/, "");
  const unmatched = new Map();
  for (const line of asText(other).split("\n").map(bare)) unmatched.set(line, (unmatched.get(line) ?? 0) + 1);
  const lines = asText(value).split("\n").map((line) => {
    const left = unmatched.get(bare(line));
    if (left) unmatched.set(bare(line), left - 1);
    return left ? `${line}\n` : element(mark, "", line);
  });
  const text = element("pre", "", lines);
  text.tabIndex = 0;
  return element("section", "", element("h3", "", title), text);
}

function copyButton(command) {
  const button = element("button", "", "Copy as curl");
  button.id = "copy";
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(command).then(() => "Copied", () => "Could not copy");
    setTimeout(() => (button.textContent = "Copy as curl"), 1500);
  });
  return button;
}

function texts({ history, outputs, sent, upstream }) {
  const items = [...history.map((item) => historyItem(item, "")), ...outputs.flat().map((item) => historyItem(item, "answer"))];
  const got = upstream.map((call) => side(`The upstream got, at ${call.path}`, call.body, sent, "ins"));
  return [
    items.length && [element("h2", "", "Conversation"), items],
    sent && [
      element("h2", "", "Request"),
      element(
        "div", "sides",
        side("The client sent", sent, upstream[0]?.body ?? sent, "del"),
        element("div", "", got.length ? got : element("p", "hint", "Nothing went to the upstream.")),
      ),
    ],
  ];
}

function showDetail(request) {
  const { summary, changes, error } = request;
  const explained = changes.map(({ name, description }) => [
    element("dt", "", name),
    element("dd", "", description.split("`").map((piece, at) => (at % 2 ? element("code", "", piece) : piece))),
  ]);
  const title = element("h2", "", [summary.route, summary.model].filter(Boolean).join(" · "));
  const hadFocus = document.activeElement?.id === "copy";
  const page = element(
    "div", "",
    element("div", "row", title, request.curl && copyButton(request.curl)),
    element("small", "", [summary.request_id, summary.trace_id].filter(Boolean).join(" · trace ")),
    facts(summary),
    error && [element("h2", "", "Error"), element("p", "text error", error)],
    changes.length && [element("h2", "", "Changes"), element("dl", "changes", explained)],
    request.too_large ? element("p", "hint", "This request's texts are too large to keep.") : texts(request).flat(),
  );
  detail.replaceChildren(...page.childNodes);
  if (hadFocus) document.getElementById("copy")?.focus();
}

async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function refresh() {
  let wait = POLL_MS;
  try {
    const requests = await get("requests");
    const current = requests.find((request) => request.request_id === chosenId) ?? requests[0];
    showList(requests, current?.request_id);
    if (current && current.request_id !== settledId) {
      const request = await get(current.request_id);
      showDetail(request);
      settledId = request.summary.outcome === "running" ? null : current.request_id;
    }
    if (requests.some((request) => request.outcome === "running")) wait = POLL_WHILE_RUNNING_MS;
    status.textContent = "";
  } catch {
    status.textContent = "The gateway doesn't answer. If it was restarted, open its new link.";
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, wait);
}

function choose(row) {
  if (!row) return;
  chosenId = row.dataset.id;
  row.firstChild.focus();
  refresh();
}

list.addEventListener("click", (event) => choose(event.target.closest("li")));
list.addEventListener("keydown", (event) => {
  const row = event.target.closest("li");
  const moves = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling, Home: list.firstChild, End: list.lastChild };
  if (!(event.key in moves)) return;
  event.preventDefault();
  choose(moves[event.key]);
});

message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});

// The answer is shown as any other request's is, so here the stream is only read to its end.
composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  const messages = [{ role: "user", content: message.value }];
  const body = JSON.stringify({ model: document.getElementById("model").value, messages, stream: true });
  chosenId = null;
  try {
    const sending = fetch("chat", { method: "POST", body });
    setTimeout(refresh, 50);
    const response = await sending;
    if (response.ok) message.value = "";
    await response.text();
  } finally {
    refresh();
  }
});

refresh();
