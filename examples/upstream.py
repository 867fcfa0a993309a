"""A stand-in for a slow API: POST /reports starts a report, and GET /reports/ID has it a second later."""

import json
import os
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

reports: dict[str, tuple[float, str]] = {}


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        report_id = uuid.uuid4().hex
        reports[report_id] = (time.monotonic() + 1, order["topic"])
        self.reply(202, {"id": report_id})

    def do_GET(self) -> None:
        report = reports.get(self.path.removeprefix("/reports/"))
        if report is None:
            self.reply(404, {"error": "no such report"})
        elif time.monotonic() < report[0]:
            self.reply(200, {"status": "running"})
        else:
            self.reply(200, {"status": "done", "report": f"All about {report[1]}"})

    def reply(self, code: int, content: dict[str, str]) -> None:
        body = json.dumps(content).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "9000"))), Upstream)
print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
