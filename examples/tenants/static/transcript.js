// Shows questions and answers. All text goes in as text nodes, so none of it can become markup.

import { textOf } from "./chats.js";

const transcript = document.getElementById("transcript");
const template = document.getElementById("turn");

class Turn {
  #element = template.content.firstElementChild.cloneNode(true);

  constructor(question) {
    this.#part(".question").textContent = question;
    transcript.append(this.#element);
  }

  /** Show one more event of an answer that is being written. */
  add(event) {
    keepingEndInView(() => {
      if (event.type === "response.reasoning_text.delta") {
        this.#part(".reasoning").append(event.delta);
        if (this.#part("details").hidden) this.#part("details").open = true;
        this.#part("details").hidden = false;
      } else if (event.type === "response.output_text.delta") {
        this.#part(".answer").append(event.delta);
      }
    });
  }

  /** Show an answer that has ended, in place of whatever was streamed. */
  end({ output, error }) {
    const reasoning = output.filter((item) => item.type === "reasoning");
    const messages = output.filter((item) => item.role === "assistant");
    keepingEndInView(() => {
      this.#part("details").hidden = reasoning.length === 0;
      this.#part(".reasoning").textContent = reasoning.map(textOf).join("");
      this.#part(".answer").textContent = messages.map(textOf).join("");
      if (error) {
        this.#part(".ending").classList.add("error");
        this.#part(".ending").textContent = `This answer failed, and won't be kept. ${error.message}`;
      } else if (messages.at(-1)?.status !== "completed") {
        this.#part(".ending").textContent = "Stopped before its end.";
      }
    });
  }

  #part(selector) {
    return this.#element.querySelector(selector);
  }
}

/** Replace all that is shown with a chat's items. */
export function showItems(items) {
  const turns = [];
  for (const item of items) {
    if (item.role === "user") turns.push({ question: textOf(item), output: [] });
    else turns.at(-1)?.output.push(item);
  }
  transcript.replaceChildren();
  for (const { question, output } of turns) new Turn(question).end({ output });
  transcript.scrollTop = transcript.scrollHeight;
}

/** Add a question whose answer is still to be shown, and return its turn. */
export function showQuestion(item) {
  const turn = new Turn(textOf(item));
  transcript.scrollTop = transcript.scrollHeight;
  return turn;
}

/** Scroll along with a change, unless the user has scrolled up to read. */
function keepingEndInView(change) {
  const wasAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
  change();
  if (wasAtEnd) transcript.scrollTop = transcript.scrollHeight;
}
