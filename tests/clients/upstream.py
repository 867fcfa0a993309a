"""The API that the `replicate` preset expects. Writes the bytes that a client should get into the given folder."""

import json
import sys
import uuid
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

polls: Counter[str] = Counter()


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer secret" or json.loads(body) != {"input": "Grüße, 世界"}:
            self.reply(400, b"{}")
        else:
            self.reply(201, json.dumps({"id": uuid.uuid4().hex}).encode())

    def do_GET(self) -> None:
        polls[self.path] += 1
        if self.path == "/output":
            self.reply(200, PART, "image/png")
        elif polls[self.path] == 1:
            # Fails the job of a client that sends an empty `retry_on_status`.
            self.reply(500, b"{}")
        else:
            self.reply(200, b'{"status": "processing"}' if polls[self.path] == 2 else RESULT)

    def reply(self, code: int, body: bytes, content_type: str = "application/json") -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
url = f"http://127.0.0.1:{server.server_port}"

# Neither survives being parsed or decoded and then written again.
RESULT = f'{{ "status" :"succeeded",\r\n\t"output": "{url}/output", "cost": 1.50, "by": "Zoë \\u00e9" }}\n'.encode()
PART = bytes(range(256)) * 300

Path(sys.argv[1], "result").write_bytes(RESULT)
Path(sys.argv[1], "part").write_bytes(PART)
print(f"listening on {url}", flush=True)
server.serve_forever()
