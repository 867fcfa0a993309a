"""The servers that the tests run on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("POLLD_BIN") or str(Path(sys.executable).with_name("polld"))
KEY = "the-key-of-these-tests"


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) == 0


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.route = self.path.split("?")[0]
        self.server.requests.append(self)
        reply = self.server.answer(self)
        if reply is None:
            return
        code, content_type, body = reply if isinstance(reply, tuple) else (200, "application/json", reply)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """`answer` gives JSON, or a code, a content type and a body, or None to hang up."""

    request_queue_size = 1024

    def __init__(self, answer=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.replies = f"http://127.0.0.1:{self.server_port}", [], {}
        self.answer = answer or (lambda request: self.replies[request.route])
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def on(self, route, reply):
        self.replies[route] = reply
        return self.url + route

    def job(self, route, status, **fields):
        strategy = {"initial_interval": 0.1, "multiplier": 1}
        return {"poll": {"url": self.on(route, {"status": status})}, "strategy": strategy, **fields}

    def counts(self):
        return Counter(request.route for request in self.requests)


def relay(url, loses=lambda request: False):
    """Stands between a client and polld. Where `loses` is true, polld gets the request and its reply is lost."""
    http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False, timeout=60)

    def answer(request):
        reply = http.request(request.command, request.path, content=request.body)
        return None if loses(request) else (reply.status_code, "application/json", reply.content)

    return Mock(answer)


class Polld:
    """`polld serve`, which can be started again on the same port."""

    def __init__(self, folder, *flags):
        self.folder, self.flags, self.port = folder, flags, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        flags = ["--listen", f"127.0.0.1:{self.port}", "--api-key", f"tests={KEY}", "--allow-network", "127.0.0.1"]
        self.process = subprocess.Popen([PROGRAM, "serve", *flags, *self.flags], cwd=self.folder)
        until(lambda: is_listening(self.url))

    def kill(self):
        self.process.kill()
        self.process.wait()
