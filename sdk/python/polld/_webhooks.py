from collections.abc import Mapping

from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from ._errors import WebhookError
from ._sync.job import Event


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> Event:
    """The event of a webhook that is authentic and recent. `body` must be the request's own bytes."""
    if not isinstance(body, bytes | str):
        raise TypeError("body must be the request's own bytes: JSON that was parsed no longer fits its signature")
    try:
        verifier = Webhook(secret.strip())
    except (ValueError, EmptyWebhookSecretError):
        raise WebhookError("the secret must be whsec_ and then base64, as `webhook_secret()` gives it") from None
    named = {name.lower(): value for name, value in headers.items()}
    try:
        message = verifier.verify(body, named)
    except (WebhookVerificationError, ValueError) as error:
        raise WebhookError(f"the webhook is refused: {error}") from None
    return Event._of({**message, "id": named["webhook-id"]}, None)
