// An app's connection to its worker. fedctl's module `programs::app` has the lines.

import type { Readable, Writable } from "node:stream";

import { DeadLetter, Interrupted, JobError, Unavailable } from "./errors.js";
import { type Fields, jsonObject, lines, parse } from "./json.js";

const MAX_LINE_BYTES = 9 << 20;
const REFUSALS: Record<string, typeof JobError> = {
  dead_letter: DeadLetter,
  unavailable: Unavailable,
  snooze: Interrupted,
  no_job: Interrupted,
};

export interface JobFacts {
  is: "job";
  job: number;
  queue: string;
  attempt: number;
  is_last_attempt: boolean;
  is_tracked: boolean;
  keeps_checkpoints: boolean;
  traceparent: string | null;
  envelope: string;
}

export interface CallNotice {
  is: "call";
  call: string;
  key: string;
  items: number[];
}

export type Notice =
  | JobFacts
  | CallNotice
  | { is: "interrupt"; job: number }
  | { is: "version"; version: string }
  | { is: "stopping" | "exit" | "report" };

type Reply = Fields & { error?: { code: string; message: string } };

export class Link {
  readonly stopping = new AbortController();
  readonly #replies = new Map<number, (reply: Reply) => void>();
  #unwritten = "";
  #last = 0;

  constructor(private readonly output: Writable) {}

  nextNumber(): number {
    return ++this.#last;
  }

  /** Gives each line that is no reply to `take`, until that returns false or the input ends. */
  async read(input: Readable, take: (notice: Notice) => boolean): Promise<void> {
    for await (const some of lines(input)) {
      for (const line of some) {
        const tab = line.startsWith('{"is":"job"') ? line.indexOf("\t") : line.length;
        const notice = parse(line.slice(0, tab)) as
          | Notice
          | { is: "reply"; id: number; reply: Reply };
        if (notice.is === "job") notice.envelope = line.slice(tab + 1);
        if (notice.is === "reply") this.#replies.get(notice.id)?.(notice.reply);
        else if (!take(notice)) return;
      }
    }
  }

  /** The lines that are sent together share a write. */
  send(fields: Fields): void {
    const { text } = jsonObject(fields);
    if (3 * text.length >= MAX_LINE_BYTES && Buffer.byteLength(text) >= MAX_LINE_BYTES) {
      const advice = "store the data elsewhere, and give its address";
      throw new DeadLetter(`${String(fields.op)} is over the limit of 9 MiB: ${advice}`);
    }
    if (this.#unwritten === "") {
      process.nextTick(() => {
        if (this.output.writable) this.output.write(this.#unwritten);
        this.#unwritten = "";
      });
    }
    this.#unwritten += `${text}\n`;
  }

  /** It throws `Interrupted` if `signal` aborts before the reply. */
  async ask<T>(id: number, fields: Fields, signal?: AbortSignal): Promise<T> {
    const over = { error: { code: "no_job", message: "the run is over" } };
    const abort = () => this.#replies.get(id)?.(over);
    if (!signal?.aborted) this.send({ id, ...fields });
    signal?.addEventListener("abort", abort);
    const reply = signal?.aborted
      ? over
      : await new Promise<Reply>((it) => this.#replies.set(id, it));
    signal?.removeEventListener("abort", abort);
    this.#replies.delete(id);
    if (reply.error) throw new (REFUSALS[reply.error.code] ?? JobError)(reply.error.message);
    return reply as T;
  }
}
