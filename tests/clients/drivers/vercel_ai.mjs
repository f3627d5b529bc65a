import { createOpenAI } from "@ai-sdk/openai";
import { AbstractChat, convertToModelMessages, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const gateway = createOpenAI({ baseURL: process.env.BASE_URL, apiKey: process.env.API_KEY });

const QUESTION = "What is the weather where Ada lives?";
const NEXT_QUESTION = "And now?";
const tools = {
  find_city: tool({
    inputSchema: z.object({ person: z.string() }),
    execute: ({ person }) => ({ Ada: "Zürich" })[person],
  }),
  get_weather: tool({
    inputSchema: z.object({ city: z.string() }),
    execute: ({ city }) => ({ Zürich: "Snow, -3 °C" })[city],
  }),
};
const settings = {
  model: gateway(process.env.MODEL),
  // The SDK asks for reasoning only of models that it knows, and shows only summaries.
  providerOptions: { openai: { forceReasoning: true, reasoningSummary: "auto" } },
  tools,
  stopWhen: stepCountIs(3),
};

/** The class behind `useChat`, with an array for React's state and a call for the app's route. */
class Chat extends AbstractChat {
  constructor(onChange = () => {}) {
    const state = {
      status: "ready",
      messages: [],
      snapshot: structuredClone,
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages[index] = structuredClone(message);
        onChange(message);
      },
    };
    const sendMessages = async ({ messages, abortSignal }) => {
      const history = await convertToModelMessages(messages);
      this.call = streamText({ ...settings, messages: history, abortSignal });
      return this.call.toUIMessageStream({ onError: (error) => error.message ?? error.error.message });
    };
    super({ state, transport: { sendMessages } });
  }

  async ask(text) {
    await this.sendMessage({ text });
    if (this.error) throw this.error;
    return this.lastMessage;
  }
}

function textOf(message, type = "text") {
  return message.parts.flatMap((part) => (part.type === type ? part.text : [])).join("");
}

const actions = {
  async stream() {
    const chat = new Chat();
    await chat.ask(QUESTION);
    const pieces = [];
    for await (const piece of chat.call.textStream) pieces.push(piece);
    return pieces;
  },

  async reasoning() {
    const message = await new Chat().ask(QUESTION);
    return { reasoning: textOf(message, "reasoning"), text: textOf(message) };
  },

  async tools() {
    return textOf(await new Chat().ask(QUESTION));
  },

  async stop() {
    const chat = new Chat((message) => textOf(message) === "Ada lives in" && chat.stop());
    await chat.ask(QUESTION);
    const answer = textOf(await chat.ask(NEXT_QUESTION));
    const { input } = (await chat.call.request).body;
    return { answer, sent: input.map((item) => item.role ?? item.type) };
  },
};

const [, action] = process.argv.slice(2);
try {
  console.log(JSON.stringify({ result: await actions[action]() }));
} catch (error) {
  console.log(JSON.stringify({ raised: { classes: [error.constructor.name], message: error.message } }));
}
