// Between JavaScript's values and the API's URLs and JSON.

import { ApiError } from "./errors.js";
import type { Problem } from "./replies.js";

export function pathOf(template: string, names: readonly (string | number)[]): string {
  const left = [...names];
  return template.replace(/\{(\w+)\}/g, (_, what) => {
    const name = String(left.shift() ?? "");
    if (["", ".", ".."].includes(name)) throw new TypeError(`${template} needs its ${what}, and got "${name}"`);
    return encodeURIComponent(name);
  });
}

/** An empty list or map is sent as an empty value, which polld refuses: leaving it out would select more. */
export function queryOf(parameters: object): URLSearchParams {
  const query = new URLSearchParams();
  for (const [name, given] of Object.entries(parameters)) {
    if (given === undefined || given === null) continue;
    let values: unknown[] = [given];
    if (given instanceof Date) values = [given.toISOString()];
    else if (Array.isArray(given)) values = given;
    else if (typeof given === "object") {
      values = Object.entries(given).map(([key, text]) => `${key.replaceAll(":", "\\:")}:${text}`);
    }
    for (const value of name === "label" && values.length ? values : [values.join(",")]) query.append(name, `${value}`);
  }
  return query;
}

/** `JSON.stringify` would drop a function, and send NaN as null, which lifts a limit. */
export function encode(value: unknown): string {
  return JSON.stringify(value, (name, member) => {
    if (typeof member === "function") {
      throw new TypeError(
        `${name}: a job runs in polld, and cannot hold a JavaScript function. For a pace of your own, give an ` +
          'expression as the strategy\'s `function`, such as strategy: { function: "[2 ** attempt, 20] | min" }',
      );
    }
    if (typeof member === "number" && !Number.isFinite(member)) throw new TypeError(`${name}: JSON has no ${member}`);
    return member;
  });
}

export function refusal({ status, code, detail, field }: Problem): ApiError {
  return new ApiError(status, code, detail, field);
}

export function notPolld(response: Response): ApiError {
  const detail = `the answer is not polld's: ${response.statusText}; check the URL, and any proxy before it`;
  return new ApiError(response.status, "not_polld", detail);
}

export async function refusalIn(response: Response): Promise<ApiError> {
  const problem = (await response.json().catch(() => null)) as Problem | null;
  return problem?.code && problem.detail && problem.status ? refusal(problem) : notPolld(response);
}
