// The worker of the client's tests.

import { App } from "federation-sdk";

const app = new App();
app.handler("tests.echo", { slots: 4, maxAttempts: 1 }, (job) => {
  if (job.payload === "fail") throw new RangeError("no such page");
  if (job.payload === "forget") void job.publish("no queue", 1);
  return job.payload === "wait" ? job.waitFor("review") : job.payload;
});
await app.serve();
