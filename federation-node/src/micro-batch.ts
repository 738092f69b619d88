// Micro-batches. The worker gathers the items of many jobs, and asks for each call.

import {
  DeadLetter,
  deciding,
  type Failure,
  Interrupted,
  JobError,
  Throttled,
  verdictOf,
} from "./errors.js";
import { type Fields, milliseconds, refuseOthers } from "./json.js";
import type { CallNotice, Link } from "./link.js";
import { scope } from "./run.js";

export interface MicroBatchOptions<In> {
  maxSize: number;
  /** How long the first item waits for others. */
  lingerMs: number;
  /** A call takes one permit of this limit, with the sum of its items' `units`. */
  limit?: string;
  units?: (item: In) => number;
}

type Outcome = { value: unknown } | Failure;

interface Item {
  input: unknown;
  callAll: (inputs: unknown[]) => Promise<Outcome[]>;
  outcome?: Outcome;
  isCalled?: boolean;
}

/** The items that wait for their call, by their link and their request. */
const waiting = new WeakMap<Link, Map<number, Item>>();
let lastNumber = 0;

function itemsOf(link: Link): Map<number, Item> {
  const items = waiting.get(link) ?? new Map<number, Item>();
  waiting.set(link, items);
  return items;
}

function valueOf(outcome: Outcome | undefined): unknown {
  if (outcome && "error" in outcome) throw outcome.error;
  return outcome?.value;
}

/**
 * Turns a function of a list into one of an item, for `job.step`. The items of many jobs share a
 * call, and its cost. The function returns a value or an Error for each item, in order. If it
 * throws, each half is tried again, so that a bad item fails alone.
 */
export function microBatch<In, Out>(
  options: MicroBatchOptions<In>,
  call: (items: In[]) => (Out | Error)[] | Promise<(Out | Error)[]>,
): (item: In) => Promise<Out> {
  const { maxSize, lingerMs, limit, units, ...others } = options;
  refuseOthers(others);
  if (!(Number.isInteger(maxSize) && maxSize > 0)) throw new TypeError("maxSize is at least 1");
  const settings = { gatherer: ++lastNumber, max_size: maxSize, limit };
  const callAll = async (inputs: unknown[]): Promise<Outcome[]> => {
    const values = await call(inputs as In[]);
    if (!Array.isArray(values)) {
      return inputs.map(() => ({
        error: new DeadLetter("the micro-batch gave no list of values"),
      }));
    }
    if (values.length === inputs.length) {
      return values.map((value) => (value instanceof Error ? { error: value } : { value }));
    }
    const fault = `the micro-batch gave ${values.length} values for ${inputs.length} items`;
    return inputs.map(() => ({ error: new JobError(fault) }));
  };

  return async (input: In): Promise<Out> => {
    const { run, stepKey: step } = scope.getStore() ?? {};
    if (!run) return valueOf((await callAll([input]))[0]) as Out;
    if (!step) throw new DeadLetter("a micro-batch is called in a step: give it to `job.step`");
    const [id, items, item] = [
      run.link.nextNumber(),
      itemsOf(run.link),
      { input, callAll } as Item,
    ];
    const linger = run.isTrial ? 0 : (milliseconds(lingerMs) ?? 0);
    const request = { ...settings, step, linger_ms: linger, units: Math.ceil(units?.(input) ?? 0) };
    // An item whose call has begun is paid for, so its value is worth the wait.
    const left = new AbortController();
    const leave = () => item.isCalled || left.abort();
    run.signal.throwIfAborted();
    run.signal.addEventListener("abort", leave);
    items.set(id, item);
    try {
      await run.perform("a micro-batch", (it) =>
        it.ask("gather", { item: request }, id, left.signal),
      );
    } catch (error) {
      // The function's own error has its stack.
      if (error instanceof Interrupted || !(item.outcome && "error" in item.outcome)) throw error;
    } finally {
      items.delete(id);
      run.signal.removeEventListener("abort", leave);
    }
    return valueOf(item.outcome) as Out;
  };
}

/** Calls a micro-batch's function with the items that the worker has gathered. */
export async function makeCall(
  link: Link,
  { call, key, items: numbers }: CallNotice,
): Promise<void> {
  const items = numbers.flatMap((number) => itemsOf(link).get(number) ?? []);
  for (const item of items) item.isCalled = true;
  const [costs, usage] = [[] as unknown[], new Map<string, number>()];
  let units, outcomes, failure;
  const count = (it: unknown) => Math.max(0, Math.ceil(Number(it)));
  const note = (op: string, it: Fields) => {
    const name = String(it.name);
    if (op === "add_cost") costs.push(it.amount);
    else if (op === "add_usage") usage.set(name, (usage.get(name) ?? 0) + count(it.amount));
    else units = count(it.units);
  };
  try {
    const inputs = items.map((it) => it.input);
    outcomes = await scope.run({ stepKey: key, note }, () => items[0]?.callAll(inputs));
  } catch (error) {
    failure = { error };
    outcomes = deciding(error) instanceof Throttled ? [] : items.map(() => ({ error }));
  }
  for (const [at, item] of items.entries()) item.outcome = outcomes?.[at];
  const spent = { costs, usage: Object.fromEntries(usage), units };
  link.send({ op: "called", call, spent, ...verdictOf(failure) });
}
