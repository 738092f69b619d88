// Finds and starts the `fedctl` that came with this package.

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { FederationError } from "./errors.js";

const VERSION = "0.2.0";

export function expectVersion(version: unknown): void {
  if (version === VERSION) return;
  const found = typeof version === "string" ? version : "unknown";
  const advice = "use the fedctl that came with the package";
  const fault = `fedctl is of version ${found}, and this package of ${VERSION}: ${advice}`;
  throw new FederationError("config", fault);
}

export function startFedctl(command: "client" | "harness", variables: NodeJS.ProcessEnv = {}) {
  const own = fileURLToPath(new URL("../bin/fedctl", import.meta.url));
  const program = process.env.FEDERATION_FEDCTL || (existsSync(own) ? own : "fedctl");
  // In a session of its own, it outlasts the Ctrl-C that begins a graceful stop. It ends with its input.
  const child = spawn(program, [command], {
    env: { ...process.env, ...variables },
    detached: true,
  });
  child.stdin.on("error", () => undefined);
  const started = new Promise<void>((resolve, reject) => {
    child.on("spawn", resolve).on("error", ({ message }) => {
      const advice = "install the federation-sdk package that was built for this platform";
      reject(new FederationError("config", `cannot run ${program} (${message}): ${advice}`));
    });
  });
  return { child, started };
}
