import { createRequire } from "node:module";

import { LocalServerError } from "./errors.js";

/** The path of the polld program. */
export function program(): string {
  const name = `polld-${process.platform}-${process.arch}`;
  try {
    return process.env.POLLD_BIN || createRequire(import.meta.url).resolve(`${name}/polld`);
  } catch {
    throw new LocalServerError(`the polld program is missing: install the optional package ${name}, or set POLLD_BIN`);
  }
}
