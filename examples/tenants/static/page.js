// Joins the controls to the chats. The open chat's id is the address's fragment, so a reload keeps it.

import * as chats from "./chats.js";
import { post } from "./http.js";
import { showItems, showQuestion } from "./transcript.js";

const $ = (id) => document.getElementById(id);
const openChatId = () => location.hash.slice(1);
const titleOf = (chat) => chat.metadata.title ?? "Untitled";

// Aborting it stops the reading of an answer. The answer itself goes on.
let viewing = new AbortController();
let runningResponseId = null;

/** Show what the server has now, and follow the open chat's answer if it has one under way. */
async function show() {
  viewing.abort();
  viewing = new AbortController();
  const { signal } = viewing;
  setRunning(null);
  $("error").textContent = "";
  $("login").hidden = Boolean(localStorage.token);
  $("app").hidden = !localStorage.token;
  if (!localStorage.token) return $("login").elements.name.focus();

  const all = await chats.listChats();
  signal.throwIfAborted();
  showList(all);
  if (!all.some((chat) => chat.id === openChatId())) return showNewChat();

  const { chat, items, response } = await chats.load(openChatId());
  signal.throwIfAborted();
  showHeader(chat);
  if (!response) return showItems(items);
  showItems(items.slice(0, -1));
  const turn = showQuestion(items.at(-1));
  turn.end(chats.isRunning(response) ? await watch(response, turn, signal) : response);
}

function showList(all) {
  const rows = all.map((chat) => {
    const link = document.createElement("a");
    link.href = `#${chat.id}`;
    link.textContent = titleOf(chat);
    if (chat.id === openChatId()) link.ariaCurrent = "page";
    const row = document.createElement("li");
    row.append(link);
    return row;
  });
  $("chats").replaceChildren(...rows);
}

function showNewChat() {
  if (openChatId()) $("error").textContent = "That chat is gone, or is not yours.";
  history.replaceState(null, "", "#");
  showHeader(null);
  showItems([]);
}

function showHeader(chat) {
  $("title").textContent = chat ? titleOf(chat) : "New chat";
  $("delete").hidden = !chat;
  $("question").focus();
}

/** Stream a response into its turn, and return it once it has ended. */
async function watch(response, turn, signal) {
  setRunning(response.id);
  try {
    return await chats.follow(response.id, {
      signal,
      onEvent: (event) => turn.add(event),
      onConnection(isUp) {
        $("status").textContent = isUp ? "" : "The connection was lost. Trying again…";
      },
    });
  } finally {
    if (!signal.aborted) setRunning(null);
  }
}

function setRunning(responseId) {
  runningResponseId = responseId;
  if (document.activeElement === $("stop")) $("question").focus();
  $("stop").hidden = !responseId;
  $("ask").hidden = Boolean(responseId);
  $("status").textContent = "";
  // A screen reader then reads the answer once, not word by word.
  $("transcript").ariaBusy = Boolean(responseId);
}

function goTo(chatId) {
  if (chatId !== openChatId()) history.pushState(null, "", `#${chatId}`);
  show().catch(showError);
}

async function ask() {
  const question = $("question").value.trim();
  if (!question || runningResponseId || $("ask").disabled) return;
  $("ask").disabled = true;
  try {
    const chatId = await chats.ask(openChatId(), question);
    // Only now, so that a question which is refused can be edited.
    $("question").value = "";
    goTo(chatId);
  } finally {
    $("ask").disabled = false;
  }
}

async function deleteChat() {
  if (!confirm("Delete this chat?")) return;
  await chats.deleteChat(openChatId());
  goTo("");
}

async function logIn() {
  const { token } = await post("login", Object.fromEntries(new FormData($("login"))));
  localStorage.token = token;
  $("login").reset();
  $("login-error").textContent = "";
  goTo(openChatId());
}

async function logOut() {
  await post("logout");
  localStorage.removeItem("token");
  // A new page, so that nothing of this user's stays in it.
  location.replace(location.pathname);
}

function showError(error) {
  if (error.name === "AbortError") return;
  if (error.status === 401 && $("login").hidden) {
    localStorage.removeItem("token");
    return location.reload();
  }
  const place = $("login").hidden ? $("error") : $("login-error");
  place.textContent = error.status ? error.message : `The request failed: ${error.message}`;
}

function on(target, type, action) {
  target.addEventListener(type, async (event) => {
    event.preventDefault();
    try {
      await action();
    } catch (error) {
      showError(error);
    }
  });
}

on($("login"), "submit", logIn);
on($("logout"), "click", logOut);
on($("new-chat"), "click", () => goTo(""));
on($("delete"), "click", deleteChat);
on($("composer"), "submit", ask);
on($("stop"), "click", () => chats.stop(runningResponseId));
on(window, "hashchange", show);
$("question").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
});
goTo(openChatId());
