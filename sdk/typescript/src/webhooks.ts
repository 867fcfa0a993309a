import { Webhook } from "standardwebhooks";

import { WebhookError } from "./errors.js";
import { type Event, eventOf, type RawEvent } from "./job.js";

/** The event of a webhook that is authentic and recent. `body` must be the request's own bytes. */
export function verifyWebhook(
  body: string | Uint8Array | ArrayBuffer,
  headers: Headers | Record<string, string | string[] | undefined>,
  secret: string,
): Event {
  const bytes = body instanceof ArrayBuffer ? new Uint8Array(body) : body;
  if (typeof bytes !== "string" && !(bytes instanceof Uint8Array)) {
    throw new TypeError("body must be the request's own bytes: JSON that was parsed no longer fits its signature");
  }
  const pairs = Symbol.iterator in headers ? [...(headers as Headers)] : Object.entries(headers);
  const named = Object.fromEntries(pairs.map(([name, value]) => [name.toLowerCase(), String(value ?? "")]));
  try {
    const message = new Webhook(secret).verify(bytes, named) as RawEvent;
    return eventOf({ ...message, id: named["webhook-id"] ?? "" });
  } catch (error) {
    throw new WebhookError(`the webhook is refused: ${(error as Error).message}`);
  }
}
