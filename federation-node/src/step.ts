// Steps: calls whose values are stored, so that a job pays for each once.

import { DeadLetter, deciding, ownLine, Throttled } from "./errors.js";
import { type Fields, type Json, milliseconds, refuseOthers, toJson } from "./json.js";
import { type Channel, type Run, scope } from "./run.js";

export interface StepOptions {
  name: string;
  /** The limit under which the call waits its turn. */
  limit?: string;
  /** Whose call it is, for a limit that is for each key. */
  limitKey?: string;
  /** What it takes of the limit, such as its estimated tokens. */
  units?: number;
  /** The most that it can cost, which is first reserved of the batch's budget. */
  estimate?: number;
  /** Lets any job reuse the value for this long. */
  cacheForMs?: number;
}

/** One call of a step or of a micro-batch. */
export interface Step {
  /** The same in every attempt, so that a provider can recognise a repeated call. */
  readonly idempotencyKey: string;
  /** Aborts when the job is cancelled or has timed out. */
  readonly signal: AbortSignal;
  /** Adds to the call's cost, which is stored with its value or its failure. */
  addCost(amount: number): void;
  /** Adds to a count of what the call has used, such as `input_tokens`. */
  addUsage(name: string, amount: number): void;
  /** Corrects the units that the call took of its limit. */
  setUnits(units: number): void;
}

/**
 * The step or the micro-batch whose function is running. Elsewhere in a job, its cost is the
 * job's. Outside a job it keeps nothing, so that a function can be tested by itself.
 */
export function currentStep(): Step {
  const { run, stepKey = "", note } = scope.getStore() ?? {};
  const tell = note ?? ((op: string, it: Fields) => run?.tell(op, { step: stepKey, ...it }));
  const number = (it: number) => {
    if (typeof it === "number" && Number.isFinite(it)) return it;
    // A retry would pay again, and fail here again.
    throw new DeadLetter(`a cost or a count is a number, and not ${String(it)}`);
  };
  return {
    idempotencyKey: stepKey,
    signal: run?.signal ?? new AbortController().signal,
    addCost: (amount) => tell("add_cost", { amount: number(amount) }),
    addUsage: (name, amount) => tell("add_usage", { name, amount: Math.ceil(number(amount)) }),
    setUnits: (units) => tell("set_units", { units: Math.ceil(number(units)) }),
  };
}

type StepState = { value: unknown } | { idempotency_key: string };

/** One argument is the input itself, as in the other languages, unless that is ambiguous. */
function inputOf(name: string, args: unknown[]): Json | undefined {
  const what = `the input of step "${name}"`;
  const alone = args.length === 1 ? toJson(args[0], what) : undefined;
  if (alone && !/^(\[|null)/.test(alone.text)) return alone;
  return args.length > 0 ? toJson(args, what) : undefined;
}

export function runStep<A extends unknown[], T>(
  run: Run,
  options: StepOptions,
  call: (...args: A) => T | Promise<T>,
  args: A,
): Promise<T> {
  const { name, limit, limitKey, units, estimate, cacheForMs, ...others } = options;
  refuseOthers(others);
  if (typeof call !== "function") {
    throw new TypeError(`step "${name}" takes a function and its arguments, and not a call`);
  }
  const [input, cacheMs] = [inputOf(name, args), milliseconds(cacheForMs)];
  const request = {
    name,
    input,
    limit,
    limit_key: limitKey,
    units: Math.ceil(units ?? 0),
    estimate,
    cache_ms: cacheMs,
  };
  return run.perform(`step "${name}"`, async (channel) => {
    if (!input && run.stepsWithoutInput.has(name)) {
      const advice = "pass what differs as arguments";
      throw new DeadLetter(
        `step "${name}" has no arguments, so it would give its first value again: ${advice}`,
      );
    }
    if (!input) run.stepsWithoutInput.add(name);
    try {
      let state = await channel.ask<StepState>("step", request);
      while (!("value" in state)) {
        state = await tryCall(run, channel, name, state.idempotency_key, () => {
          if (inputOf(name, args)?.text === input?.text) return call(...args);
          throw new DeadLetter(
            `the arguments of step "${name}" changed before its call: pass a copy`,
          );
        });
      }
      return state.value as T;
    } catch (error) {
      if (!input) run.stepsWithoutInput.delete(name);
      throw error;
    }
  });
}

async function tryCall(
  run: Run,
  channel: Channel,
  name: string,
  stepKey: string,
  call: () => unknown,
): Promise<StepState> {
  let value;
  try {
    value = storable(await scope.run({ run, stepKey }, call), `the value of step "${name}"`);
  } catch (error) {
    const decider = deciding(error);
    if (decider instanceof Throttled) {
      run.tell("retry_after", { step: stepKey, wait_ms: decider.waitMs ?? 0 });
      return channel.ask("finish_step", { throttled: true, error: ownLine(decider) });
    }
    await channel.insist("finish_step", { error: ownLine(decider) });
    throw error;
  }
  return channel.insist("finish_step", { value });
}

/** A value that JSON cannot hold parks its job, since a retry would only pay for it again. */
export function storable(value: unknown, what: string): Json {
  try {
    return toJson(value, what);
  } catch (error) {
    throw new DeadLetter((error as TypeError).message);
  }
}
