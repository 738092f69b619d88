// Checks a payload with any library that follows the Standard Schema, such as zod or valibot.

import { Undecodable } from "./errors.js";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Checked<T> =
  | { readonly value: T; readonly issues?: undefined }
  | { readonly issues: readonly Issue[] };

export interface Schema<T> {
  readonly "~standard": { readonly validate: (value: unknown) => Checked<T> | Promise<Checked<T>> };
}

export async function decode<T>(schema: Schema<T>, payload: unknown): Promise<T> {
  const checked = await schema["~standard"].validate(payload);
  if (!checked.issues) return checked.value;
  const [issue] = checked.issues;
  const path = (issue?.path ?? []).map((it) => String(typeof it === "object" ? it.key : it));
  const field = path.length > 0 ? `field ${path.join(".")}: ` : "";
  throw new Undecodable(`the payload does not decode: ${field}${issue?.message}`);
}
