import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const client = new OpenAI({ baseURL: process.env.BASE_URL, apiKey: process.env.API_KEY });
const model = process.env.MODEL;

const ask = { role: "user", content: "What is the weather where Ada lives?" };
const news = [
  { role: "system", content: "Answer in one sentence." },
  { role: "user", content: "And now?" },
];
const Forecast = z.object({ city: z.string(), celsius: z.int(), warnings: z.array(z.string()) });
const functions = [
  {
    name: "find_city",
    parameters: z.object({ person: z.string() }),
    function: ({ person }) => ({ Ada: "Zürich" })[person],
  },
  {
    name: "get_weather",
    parameters: z.object({ city: z.string() }),
    function: ({ city }) => ({ Zürich: "Snow, -3 °C" })[city],
  },
];

const chat = {
  async whole(sdk = client) {
    return (await sdk.chat.completions.create({ model, messages: [ask] })).choices[0].message.content;
  },

  async stream() {
    const pieces = [];
    const stream = client.chat.completions.stream({ model, messages: [ask] });
    await stream.on("content", (delta) => delta && pieces.push(delta)).done();
    return pieces;
  },

  tools() {
    const tools = functions.map(zodFunction);
    return client.chat.completions.runTools({ model, messages: [ask], tools, stream: true }).finalContent();
  },

  async follow_up() {
    const tools = functions.map(zodFunction);
    const first = client.chat.completions.runTools({ model, messages: [ask], tools, stream: true });
    const answer = await first.finalContent();
    const next = { model, messages: [...first.messages, ...news], tools: tools.toReversed(), stream: true };
    return [answer, await client.chat.completions.runTools(next).finalContent()];
  },

  async structured() {
    const response_format = zodResponseFormat(Forecast, "forecast");
    const reply = await client.chat.completions.parse({ model, messages: [ask], response_format });
    return reply.choices[0].message.parsed;
  },
};

const responses = {
  async whole(sdk = client) {
    return (await sdk.responses.create({ model, input: [ask] })).output_text;
  },

  async stream() {
    const pieces = [];
    const stream = client.responses.stream({ model, input: [ask] });
    await stream.on("response.output_text.delta", ({ delta }) => pieces.push(delta)).done();
    return pieces;
  },

  async follow_up() {
    const input = [ask];
    const answer = await responses.tools(input);
    return [answer, await responses.tools([...input, ...news], functions.toReversed())];
  },

  async tools(input = [ask], declared = functions) {
    const tools = declared.map(zodResponsesFunction);
    for (;;) {
      const response = await client.responses.create({ model, input, tools });
      const calls = response.output.filter((item) => item.type === "function_call");
      input.push(...response.output);
      if (calls.length === 0) return response.output_text;
      for (const call of calls) {
        const output = functions.find(({ name }) => name === call.name).function(JSON.parse(call.arguments));
        input.push({ type: "function_call_output", call_id: call.call_id, output });
      }
    }
  },

  async structured() {
    const text = { format: zodTextFormat(Forecast, "forecast") };
    return (await client.responses.parse({ model, input: [ask], text })).output_parsed;
  },
};

// Node's own limit on the wait for headers, cut from 300 seconds to 3. The SDK's `timeout` won't do:
// it is for the whole reply, however many bytes come meanwhile.
async function impatientFetch(url, options) {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), 3000);
  try {
    return await fetch(url, { ...options, signal: deadline.signal });
  } finally {
    clearTimeout(timer);
  }
}

const [apiName, action] = process.argv.slice(2);
const api = { chat, responses }[apiName];
const actions = { ...api, impatient: () => api.whole(client.withOptions({ fetch: impatientFetch })) };
try {
  console.log(JSON.stringify({ result: (await actions[action]()) ?? null }));
} catch (error) {
  console.log(JSON.stringify({ raised: { classes: [error.constructor.name], message: error.message } }));
}
