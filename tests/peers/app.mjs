// The Node package for the benchmark: `async`, or `slow` for jobs of 5 s.

import { setTimeout } from "node:timers/promises";

import { App } from "../../federation-node/dist/index.js";

async function slow() {
  await setTimeout(5000);
  console.log("done");
}

await new App().handler("drill.jobs", process.argv[2] === "slow" ? slow : async () => {}).serve();
