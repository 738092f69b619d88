// The `fedctl` process through which a client reaches the servers.

import type { Socket } from "node:net";

import { type ErrorKind, FederationError } from "./errors.js";
import { expectVersion, startFedctl } from "./fedctl.js";
import { type Fields, jsonObject, lines, milliseconds, parse, refuseOthers } from "./json.js";

/** The longest delay that `setTimeout` takes. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface WaitOptions {
  /** After this long the wait throws a `FederationError` of kind `timeout`. The work goes on. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

interface Answer {
  id: number;
  version?: string;
  item?: unknown;
  value?: unknown;
  error?: { kind: ErrorKind; message: string };
}

interface Caller {
  resolve: (answer: Answer) => void;
  reject: (error: unknown) => void;
}

function line(id: number, kind: string, fields: Fields): string {
  return `${jsonObject({ id, request: jsonObject({ [kind]: jsonObject(fields) }) }).text}\n`;
}

function checked(answer: Answer): Answer {
  if (answer.error) throw new FederationError(answer.error.kind, answer.error.message);
  return answer;
}

class Process {
  readonly #fedctl;

  constructor(variables: NodeJS.ProcessEnv) {
    this.#fedctl = startFedctl("client", variables);
    this.#fedctl.child.stderr.pipe(process.stderr, { end: false });
  }

  send(text: string): void {
    this.#fedctl.child.stdin.write(text);
  }

  /** An idle client must not keep its program from ending. */
  keepProgramAlive(isNeeded: boolean): void {
    const { child } = this.#fedctl;
    for (const it of [
      child,
      child.stdin as Socket,
      child.stdout as Socket,
      child.stderr as Socket,
    ]) {
      if (isNeeded) it.ref();
      else it.unref();
    }
  }

  close(): void {
    this.#fedctl.child.kill();
  }

  /** It ends only by throwing. */
  async *answers(): AsyncGenerator<Answer> {
    let version;
    try {
      await this.#fedctl.started;
      for await (const some of lines(this.#fedctl.child.stdout)) {
        for (const answer of some.map(parse) as Answer[]) {
          if (version) yield answer;
          else expectVersion((version = answer.version));
        }
      }
      if (!this.#fedctl.child.killed) expectVersion(version);
      throw new FederationError("unconfirmed", "the client's fedctl ended before it answered");
    } finally {
      this.close();
    }
  }
}

/** Starts its process on first use, and again after that has ended. */
export class Producer {
  #session?: { process: Process; callers: Map<number, Caller> };
  #last = 0;

  constructor(private readonly variables: NodeJS.ProcessEnv) {}

  close(): void {
    this.#session?.process.close();
    this.#session = undefined;
  }

  #open() {
    const session = { process: new Process(this.variables), callers: new Map<number, Caller>() };
    const listen = async () => {
      for await (const it of session.process.answers()) session.callers.get(it.id)?.resolve(it);
    };
    listen().catch((error: unknown) => {
      if (this.#session === session) this.#session = undefined;
      for (const caller of session.callers.values()) caller.reject(error);
    });
    return session;
  }

  async ask<T>(kind: string, fields: Fields, options: WaitOptions = {}): Promise<T> {
    if (typeof options !== "object") throw new TypeError("a wait takes { timeoutMs, signal }");
    const { timeoutMs, signal, ...others } = options;
    refuseOthers(others);
    signal?.throwIfAborted();
    const id = ++this.#last;
    const [request, limit] = [line(id, kind, fields), milliseconds(timeoutMs) ?? Infinity];
    const { process, callers } = (this.#session ??= this.#open());
    const answer = new Promise<Answer>((resolve, reject) => callers.set(id, { resolve, reject }));
    const giveUp = (error: unknown) => {
      process.send(`{"id":${id}}\n`);
      callers.get(id)?.reject(error);
    };
    const abort = () => giveUp(signal?.reason);
    const late = `it has not ended within ${limit} ms, and goes on`;
    const timeOut = () => giveUp(new FederationError("timeout", late));
    const timer = limit <= LONGEST_TIMER_MS ? setTimeout(timeOut, limit) : undefined;
    signal?.addEventListener("abort", abort);
    process.keepProgramAlive(true);
    process.send(request);
    try {
      return checked(await answer).value as T;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      callers.delete(id);
      process.keepProgramAlive(callers.size > 0);
    }
  }

  /** It has a process of its own, so that a slow reader holds up only that. */
  async *listing<T>(kind: string, fields: Fields): AsyncGenerator<T> {
    const [request, process] = [line(0, kind, fields), new Process(this.variables)];
    process.send(request);
    for await (const answer of process.answers()) {
      if (!("item" in checked(answer))) return;
      yield answer.item as T;
    }
  }
}
