// Counts the words of a text, and writes the count to counts/JOB_ID.json.

import { mkdir, rename, writeFile } from "node:fs/promises";
import { DeadLetter, serve } from "./federation.mjs";

// Whatever is slow to load, such as a model, belongs here: it is loaded once for each slot.
const segmenter = new Intl.Segmenter("en", { granularity: "word" });
await mkdir("counts", { recursive: true });

async function count(job) {
  const text = job.payload?.text;
  if (typeof text !== "string") throw new DeadLetter("the payload has no text");
  let words = 0;
  for (const segment of segmenter.segment(text)) words += segment.isWordLike ? 1 : 0;
  // The file is named by the job and appears whole, so a second run does no harm.
  await writeFile(`counts/.${job.run}`, `${JSON.stringify({ words })}\n`);
  await rename(`counts/.${job.run}`, `counts/${job.id}.json`);
}

await serve(count);
