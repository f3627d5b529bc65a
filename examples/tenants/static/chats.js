// A chat is a conversation, whose metadata holds its title and the id of its latest response.
// All of that is on the server, so any browser of the user's can take a chat up at any moment.

import { eventsOf, get, ignore, list, post, send } from "./http.js";

const MODEL = "deepseek-flash";
const TITLE_LENGTH = 60;
const RETRY_MILLISECONDS = 1000;
const LAST_EVENTS = ["response.completed", "response.incomplete", "response.failed"];

const pathOf = (chatId) => `v1/conversations/${encodeURIComponent(chatId)}`;

export const listChats = () => list("v1/conversations", "desc");
export const deleteChat = (chatId) => send("DELETE", pathOf(chatId)).catch(ignore(404));
export const isRunning = (response) => ["queued", "in_progress"].includes(response.status);
export const textOf = (item) => (item.content ?? []).map((part) => part.text ?? "").join("");

// A 409 means that the answer has just ended by itself.
export const stop = (responseId) => post(`v1/responses/${responseId}/cancel`).catch(ignore(409));

/** Start an answer, in a new chat if there is no id. Return the chat's id. */
export async function ask(chatId, question) {
  const chat = chatId ? await get(pathOf(chatId)) : await post("v1/conversations", {});
  const request = { model: MODEL, input: question, conversation: chat.id, background: true };
  const response = await post("v1/responses", request).catch(async (error) => {
    // A first question that is refused leaves no empty chat behind.
    if (!chatId) await deleteChat(chat.id);
    throw error;
  });
  const title = chat.metadata.title ?? (await titleFor(response));
  await post(pathOf(chat.id), { metadata: { title, response: response.id } });
  return chat.id;
}

/** Metadata passes no hook, so the title is cut from the question as stored, which is redacted. */
async function titleFor(response) {
  const { data } = await get(`v1/responses/${response.id}/input_items?limit=1`);
  const characters = [...textOf(data[0])];
  if (characters.length <= TITLE_LENGTH) return characters.join("");
  return `${characters.slice(0, TITLE_LENGTH).join("")}…`;
}

/** Return a chat and its items. If the last is a question, `response` is what answers it. */
export async function load(chatId) {
  const chat = await get(pathOf(chatId));
  const latest = chat.metadata.response && `v1/responses/${chat.metadata.response}`;
  // A response expires sooner than its conversation.
  const response = latest && (await get(latest).catch(ignore(404)));
  // A turn joins its conversation only when it ends, and never if it fails.
  if (response && (isRunning(response) || response.status === "failed")) {
    return { chat, response, items: await list(`${latest}/input_items`, "asc") };
  }
  return { chat, items: await list(`${pathOf(chatId)}/items`, "asc") };
}

/** Pass on each of a response's events once, over as many connections as it takes. Return it ended. */
export async function follow(responseId, { signal, onEvent, onConnection }) {
  const path = `v1/responses/${responseId}`;
  let after = -1;
  for (;;) {
    try {
      const reply = await send("GET", `${path}?stream=true&starting_after=${after}`, { signal });
      onConnection(true);
      for await (const event of eventsOf(reply)) {
        if (LAST_EVENTS.includes(event.type)) return event.response;
        // Either `response.failed` follows, or only this connection has failed.
        if (event.type === "error") continue;
        after = event.sequence_number;
        onEvent(event);
      }
    } catch (error) {
      // After a long absence the events have expired, but the response has not.
      if (error.status === 400) return get(path);
      if (signal.aborted || error.status < 500) throw error;
    }
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}
