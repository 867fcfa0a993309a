#!/usr/bin/env node
// The `polld` command: runs this platform's program in its place.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";

import { program } from "./program.js";

try {
  const child = spawn(program(), process.argv.slice(2), { stdio: "inherit" });
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    // A terminal sends Ctrl-C to both processes, and to polld a second one means "at once".
    process.on(signal, () => (signal === "SIGINT" && process.stderr.isTTY) || child.kill(signal));
  }
  const [status, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
  process.exitCode = status ?? 128 + constants.signals[signal];
} catch (error) {
  console.error(`polld: ${(error as Error).message}`);
  process.exitCode = 1;
}
