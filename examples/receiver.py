"""Receives polld's webhooks, and believes only those signed with WEBHOOK_SECRET."""

import os
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

verifier = Webhook(os.environ["WEBHOOK_SECRET"])
# A webhook may come twice. A real receiver keeps these ids in its database.
handled: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        # The signature covers the bytes as they were sent, so verify before parsing.
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        try:
            event = verifier.verify(body, dict(self.headers))
        except WebhookVerificationError:
            self.send_error(401)
            return
        if self.headers["webhook-id"] not in handled:
            print("verified", event["type"], event["data"]["id"], flush=True)
            handled.add(self.headers["webhook-id"])
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", "9001"))), Receiver)
print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
