// Summarises each note and gives it a topic, and pays for each call once.

import { setTimeout } from "node:timers/promises";

import { App, currentStep, DeadLetter } from "federation-sdk";

const SUMMARY_PROMPT = "Summarise in 5 words";
const TOPIC_PROMPT = "Name the topic in 1 word";

// Stands in for a paid model. Put your provider's call here.
async function ask(prompt, text) {
  await setTimeout(100);
  const words = text.trim().split(/\s+/);
  currentStep().addCost(words.length / 10_000);
  currentStep().addUsage("input_tokens", words.length);
  return words.slice(0, Number(prompt.match(/\d+/) ?? 1)).join(" ");
}

export const app = new App();

app.handler("NAME.jobs", { slots: 20 }, async (job) => {
  const { text } = job.payload;
  if (!text.trim()) throw new DeadLetter("the note is blank");
  const paid = { limit: "llm", estimate: 0.01 };
  const summary = await job.step({ name: "summary", ...paid }, ask, SUMMARY_PROMPT, text);
  const topic = await job.step({ name: "topic", ...paid }, ask, TOPIC_PROMPT, text);
  return { summary, topic };
});
