// What a producer or an operator does from Node.

import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Batch, type BatchLimits, limitsOf, TrackedJob } from "./handles.js";
import { jsonObject, milliseconds, refuseOthers, toJson } from "./json.js";
import { Producer } from "./producer.js";
import type { Priority } from "./records.js";

const WRITE_LENGTH = 100_000;

/** What is left out comes from the same variables and `.env` as for `fedctl`. */
export interface ClientOptions {
  amqpUrl?: string;
  databaseUrl?: string;
}

export interface PublishOptions {
  key?: string;
  delayMs?: number;
  priority?: Priority;
}

export interface EnqueueOptions extends PublishOptions {
  uniqueForMs?: number;
  runAt?: Date;
  batch?: string;
  partition?: string;
  /** A client of `pg`. The job is then part of its transaction, so commit before you wait for it. */
  connection?: { query(sql: string, values: string[]): Promise<{ rows: object[] }> };
}

export interface SubmitOptions<T> extends BatchLimits {
  /** The field, or a function, that names each record. */
  key?: (keyof T & string) | ((record: T) => string | number);
  window?: number;
  priority?: Priority;
  /** The queue of a last step. */
  then?: string;
}

type Records<T> = Iterable<T> | AsyncIterable<T>;

async function* spooled<T>(
  records: Records<T>,
  key: SubmitOptions<T>["key"],
): AsyncGenerator<string> {
  let [text, number] = ["", 0];
  for await (const record of records) {
    const what = `nothing was recorded: record ${++number}`;
    const own = typeof key === "function" ? key(record) : key && record?.[key];
    if (key && (own === "" || !["string", "number", "bigint"].includes(typeof own))) {
      throw new TypeError(`${what} has no key`);
    }
    text += `${jsonObject({ payload: toJson(record, what), key: key && String(own) }).text}\n`;
    if (text.length > WRITE_LENGTH) {
      yield text;
      text = "";
    }
  }
  yield text;
}

/** Publishes, enqueues and submits jobs, and follows them. It connects on first use. */
export class Client {
  readonly #producer: Producer;

  constructor({ amqpUrl, databaseUrl, ...others }: ClientOptions = {}) {
    refuseOthers(others);
    this.#producer = new Producer({
      ...(amqpUrl && { AMQP_URL: amqpUrl }),
      ...(databaseUrl && { FEDERATION_DATABASE_URL: databaseUrl }),
    });
  }

  /** Publishes a plain job, and gives its id once the broker has confirmed it. */
  async publishConfirmed(
    queue: string,
    payload: unknown,
    options: PublishOptions = {},
  ): Promise<string> {
    const { key, delayMs, priority, ...others } = options;
    refuseOthers(others);
    const job = { queue, payload: toJson(payload, "the payload"), key, priority };
    return this.#producer.ask("publish", { ...job, delay_ms: milliseconds(delayMs) });
  }

  /** Records a tracked job. While its `key` holds, this gives the job that has it. */
  async enqueue(
    queue: string,
    payload: unknown,
    options: EnqueueOptions = {},
  ): Promise<TrackedJob> {
    const { key, delayMs, priority, uniqueForMs, runAt, batch, partition, connection, ...others } =
      options;
    refuseOthers(others);
    if (runAt && delayMs !== undefined) throw new TypeError("give runAt or delayMs, and not both");
    const fields = {
      ...{ queue, payload: toJson(payload, "the payload"), key, priority, batch, partition },
      delay_ms: milliseconds(delayMs),
      unique_for_ms: milliseconds(uniqueForMs),
      run_at_ms: milliseconds(runAt?.getTime()),
      is_for_caller: Boolean(connection),
    };
    if (!connection) return this.job(await this.#producer.ask("enqueue", fields));
    const [sql, argument] = await this.#producer.ask<[string, string]>("enqueue", fields);
    const { rows } = await connection.query(sql, [argument]);
    return this.job(String(Object.values(rows[0] ?? {})[0]));
  }

  /** Records all of `records` in a batch, or none. The same records again add nothing. */
  async submit<T>(
    name: string,
    queue: string,
    records: Records<T>,
    options: SubmitOptions<T> = {},
  ): Promise<Batch> {
    const { key, window, priority, then, ...others } = options;
    const limits = limitsOf(others);
    if (typeof records === "string") throw new TypeError("records is one value: give a list");
    const folder = await mkdtemp(join(tmpdir(), "federation-"));
    try {
      const file = join(folder, "records");
      await writeFile(file, spooled(records, key));
      await this.#producer.ask("submit", { name, queue, file, limits, window, priority, then });
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
    return this.batch(name);
  }

  /** Names a job. To cancel or signal one whose id several batches have, give its `batch`. */
  job(id: string, batch?: string): TrackedJob {
    return new TrackedJob(this.#producer, id, batch);
  }

  /** Names a batch. */
  batch(name: string): Batch {
    return new Batch(this.#producer, name);
  }

  /** Closes its connections. A later call opens new ones. An idle client keeps no program from ending. */
  close(): void {
    this.#producer.close();
  }
}
