// Reads and writes JSON without the losses that JavaScript's own functions allow.

import { randomUUID } from "node:crypto";
import type { Readable } from "node:stream";

const MAX_TEXT_LENGTH = 60_000;
// It stands before the digits of a large integer while that passes as a string.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Text that is JSON already. */
export class Json {
  constructor(readonly text: string) {}
}

/** An integer that a number cannot hold exactly becomes a bigint. */
export function parse(text: string): unknown {
  if (!/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  const isLarge = (token: string) => /^-?\d+$/.test(token) && !Number.isSafeInteger(+token);
  const marked = text.replace(TOKEN, (it) => (isLarge(it) ? `"${MARK}${it}"` : it));
  return JSON.parse(marked, (_, it: unknown) =>
    typeof it === "string" && it.startsWith(MARK) ? BigInt(it.slice(MARK.length)) : it,
  );
}

function checked(_: string, value: unknown): unknown {
  if (typeof value === "bigint") return `${MARK}${value}`;
  if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`it has ${value}`);
  if (typeof value === "function" || typeof value === "symbol") {
    throw new Error(`it has a ${typeof value}`);
  }
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  if (ArrayBuffer.isView(value) && "length" in value) return Array.from(value as Uint8Array);
  // A Map, a Set or a Promise would be written as {}, so two different inputs would be one.
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object") throw new Error(`it has a ${kind}`);
  const name = (value.constructor as { name: string } | undefined)?.name ?? "Object";
  if (name !== "Object" && Object.keys(value).length === 0)
    throw new Error(`it has a ${name} with no public field`);
  return value;
}

/** Throws a TypeError, with `what` as the subject of its message. */
export function toJson(value: unknown, what: string): Json {
  try {
    const text = JSON.stringify(value ?? null, checked);
    return new Json(text.includes(MARK) ? text.replace(MARKED, "$1") : text);
  } catch (cause) {
    const fault = cause instanceof Error ? cause.message : "";
    throw new TypeError(`${what} cannot be written as JSON: ${fault}`, { cause });
  }
}

export type Fields = Record<string, unknown>;

/** An object without the fields that are undefined or null. */
export function jsonObject(fields: Fields): Json {
  const members = [];
  for (const [name, it] of Object.entries(fields)) {
    if (it != null) members.push(`"${name}":${(it instanceof Json ? it : toJson(it, name)).text}`);
  }
  return new Json(`{${members.join(",")}}`);
}

/** Shortens the text, and replaces any half of a surrogate pair. */
export function sendable(text: string): string {
  const half = MAX_TEXT_LENGTH / 2;
  const isLong = text.length > MAX_TEXT_LENGTH;
  return (isLong ? `${text.slice(0, half)} … ${text.slice(-half)}` : text).toWellFormed();
}

export function milliseconds(length: number | undefined): number | undefined {
  if (length === undefined) return undefined;
  if (typeof length !== "number" || Number.isNaN(length)) {
    throw new TypeError("a time is a number of milliseconds");
  }
  return Math.ceil(Math.min(Math.max(length, 0), Number.MAX_SAFE_INTEGER));
}

/** A misspelt option must not leave out a key or a budget. */
export function refuseOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name !== undefined) throw new TypeError(`there is no option ${name}`);
}

/** `readline` would also end a line at U+2028, which JSON allows in a string. */
export async function* lines(stream: Readable): AsyncGenerator<string[]> {
  let rest = "";
  for await (const chunk of stream.setEncoding("utf8") as AsyncIterable<string>) {
    const [first = "", ...others] = chunk.split("\n");
    const whole = [rest + first, ...others];
    rest = whole.pop() ?? "";
    yield whole;
  }
}
