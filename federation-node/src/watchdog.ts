// A thread that tells the worker whether the event loop runs, and which job blocks it.

import { createHook } from "node:async_hooks";
import { connect } from "node:net";
import { isMainThread, Worker, workerData } from "node:worker_threads";

const PULSE_MS = 250;
/** Where the shared memory counts the loop's ticks, and names the job whose code runs. */
const [TICKS, JOB] = [0, 1];

interface Watch {
  watchdogSocket: string;
  shared: Uint32Array;
}

export function startWatchdog(watchdogSocket: string, currentJob: () => number): void {
  const shared = new Uint32Array(new SharedArrayBuffer(8));
  setInterval(() => Atomics.add(shared, TICKS, 1), PULSE_MS / 2).unref();
  createHook({ before: () => void Atomics.store(shared, JOB, currentJob()) }).enable();
  const watch: Watch = { watchdogSocket, shared };
  new Worker(new URL(import.meta.url), { workerData: watch, execArgv: [] }).unref();
}

function watch({ watchdogSocket, shared }: Watch): void {
  // The worker closes the socket when it has no more use for the process.
  const pulses = connect(watchdogSocket).on("error", () => undefined);
  let [lastTicks, missed] = [0, 0];
  setInterval(() => {
    const ticks = Atomics.load(shared, TICKS);
    [lastTicks, missed] = [ticks, ticks === lastTicks ? missed + 1 : 0];
    const pulse = { is_blocked: missed >= 2, job: Atomics.load(shared, JOB) };
    if (pulses.writable) pulses.write(`${JSON.stringify(pulse)}\n`);
  }, PULSE_MS);
}

if (!isMainThread && (workerData as Partial<Watch> | undefined)?.watchdogSocket) {
  watch(workerData as Watch);
}
