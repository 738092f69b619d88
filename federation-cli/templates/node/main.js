import { app } from "./pipeline.js";

await app.serve();
