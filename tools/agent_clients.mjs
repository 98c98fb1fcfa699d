// The task of agent_clients.py in Vercel's AI SDK. That script runs this one, and gives it its settings in $TASK.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const task = JSON.parse(process.env.TASK);
const settings = { baseURL: `${task.url}/v1`, apiKey: task.key };
const provider = {
  chat: createOpenAICompatible({ ...settings, name: "lockstep" }),
  responses: createOpenAI(settings),
  messages: createAnthropic(settings),
}[task.protocol];
const model = provider(task.model);

const cities = [];
const weather = tool({
  description: task.description,
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => {
    cities.push(city);
    return task.result;
  },
});
const options = { model, tools: { get_weather: weather }, stopWhen: stepCountIs(4), maxOutputTokens: 200 };
const messages = [{ role: "user", content: task.question }];

const streamed = streamText({ ...options, messages, onError: ({ error }) => { throw error; } });
const text = await streamed.text;
// A further turn sends the answer back, which the OpenAI provider does by reference.
messages.push(...(await streamed.response).messages, { role: "user", content: "Thank you." });
await generateText({ ...options, messages, stopWhen: stepCountIs(1), maxOutputTokens: 4 });
console.log(JSON.stringify({ cities, text }));
