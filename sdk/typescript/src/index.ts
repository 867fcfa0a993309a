export { Client, type ClientOptions, type EventQuery, type WaitOptions } from "./client.js";
export type { CallOptions } from "./connection.js";
export * from "./errors.js";
export { Download, type Event, Job, type Part } from "./job.js";
export { local } from "./local.js";
export type * from "./replies.js";
export type * from "./requests.js";
export { PollingStrategy, type PollingStrategyFields } from "./strategy.js";
export { verifyWebhook } from "./webhooks.js";
