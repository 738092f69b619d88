// Splits documents into pages, reads each page, and puts each document together again.
//
//     fedctl work --app -- node pipeline.js

import { App, currentStep, DeadLetter, microBatch } from "federation-sdk";

const PROMPT = "Give the first words of this page.";

// This and `ask` stand for calls to a provider.
const embed = microBatch({ maxSize: 16, lingerMs: 200 }, async (texts) => {
  currentStep().addCost(0.01);
  return texts.map((text) => [text.length, text.split(/\s+/).length]);
});

async function ask(prompt, text) {
  currentStep().addCost(0.25);
  currentStep().addUsage("input_tokens", `${prompt} ${text}`.split(/\s+/).length);
  return text.trim().split(/\s+/).slice(0, 3).join(" ");
}

const app = new App();

app.handler("docs.split", async (job) => {
  // A form feed ends each page, as in the output of `pdftotext`.
  const texts = job.payload.text.replace(/\f$/, "").split("\f");
  const pages = texts.map((text, at) => ({ number: at + 1, text }));
  await job.fanOut("docs.read", pages, { then: "docs.assemble", despiteFailures: true });
});

app.handler("docs.read", { slots: 200 }, async (job) => {
  const { number, text } = job.payload;
  if (!text.trim()) throw new DeadLetter(`page ${number} is blank`);
  const vector = await job.step("embed", embed, text);
  const extract = { name: "extract", limit: "llm", units: 1200, estimate: 0.25 };
  return { title: await job.step(extract, ask, PROMPT, text), vector };
});

app.handler("docs.assemble", async (job) => ({
  titles: (await job.results()).map((page) => page.title),
  unread: (await job.failures()).length,
}));

await app.serve();
