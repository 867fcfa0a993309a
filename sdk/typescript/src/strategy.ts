import type { StrategySpec } from "./requests.js";

export interface PollingStrategyFields {
  initialInterval?: number;
  maxInterval?: number;
  multiplier?: number;
  jitter?: boolean;
  /** Null for no limit. */
  maxWait?: number | null;
  maxAttempts?: number | null;
}

const LEAST: Record<string, number> = {
  initialInterval: 0.1,
  maxInterval: 0.1,
  multiplier: 1,
  maxWait: 1,
  maxAttempts: 1,
};

/** Exponential backoff, in seconds. Only the fields that you give are sent, so a preset keeps its others. */
export class PollingStrategy {
  readonly initialInterval: number = 1;
  readonly maxInterval: number = 30;
  readonly multiplier: number = 2;
  readonly jitter: boolean = true;
  readonly maxWait: number | null = 600;
  readonly maxAttempts: number | null = null;
  readonly #given: [string, unknown][];

  constructor(fields: PollingStrategyFields = {}) {
    this.#given = Object.entries(fields).filter(([, value]) => value !== undefined);
    for (const [name, value] of this.#given) {
      if (!Object.hasOwn(this, name)) {
        throw new TypeError(`PollingStrategy has no \`${name}\`, only ${Object.keys(this).join(", ")}`);
      }
      const least = LEAST[name];
      const isLifted = value === null && (name === "maxWait" || name === "maxAttempts");
      if (least !== undefined && !isLifted && !(typeof value === "number" && value >= least)) {
        throw new RangeError(`${name} must be a number, at least ${least}`);
      }
    }
    Object.freeze(Object.assign(this, Object.fromEntries(this.#given)));
  }

  /** The sleep after pending reply number `attempt`, from 0. */
  nextInterval(attempt: number): number {
    const interval = Math.min(this.initialInterval * this.multiplier ** attempt, this.maxInterval);
    return this.jitter ? interval * (0.5 + Math.random()) : interval;
  }

  toJSON(): StrategySpec {
    const apiName = (name: string) => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
    return Object.fromEntries(this.#given.map(([name, value]) => [apiName(name), value]));
  }
}
