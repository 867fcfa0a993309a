"""A real polld, and a scripted HTTP server to be its upstream, its webhook receiver or another site."""

import json
import os
import re
import subprocess
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

BINARY = Path(os.environ.get("POLLD_BIN") or Path(__file__).parents[2] / "target/debug/polld").resolve()
ALPHA_KEY, BRAVO_KEY = "alpha-0123456789abcdef", "bravo+/=&0123456789abcdef"
PATIENCE = 20

T = TypeVar("T")


def eventually(look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@dataclass
class Reply:
    """Text is sent as HTML, and anything else as JSON."""

    body: Any = None
    code: int = 200
    headers: dict[str, str] = field(default_factory=dict)


RUNNING, DONE = Reply({"status": "running"}), Reply({"status": "done"})


class Mock(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts: dict[str, list[Reply]] = {}
        self.hits: Counter[str] = Counter()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def on(self, path: str, *replies: Reply) -> str:
        """Answers with each reply in turn, and then with the last one. Gives the URL."""
        self.scripts[path] = list(replies)
        return self.url + path


class Handler(BaseHTTPRequestHandler):
    server: Mock

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        script = self.server.scripts.get(path, [Reply(code=404)])
        reply = script.pop(0) if len(script) > 1 else script[0]
        self.server.hits[path] += 1
        is_text = isinstance(reply.body, str)
        body = (reply.body if is_text else json.dumps(reply.body)).encode()
        described = {"Content-Type": "text/html" if is_text else "application/json", "Content-Length": str(len(body))}
        self.send_response(reply.code)
        for name, value in (described | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Polld:
    """With no keys, in local mode. API calls go out under the first key."""

    def __init__(self, folder: Path, keys: dict[str, str], *more_flags: str) -> None:
        flags = [*more_flags, *(f"--api-key={tenant}={key}" for tenant, key in keys.items())]
        clean = {name: value for name, value in os.environ.items() if not name.startswith("POLLD_")}
        # The nodes of a cluster share their secret key, which seals sessions.
        flags.append("--secret-key=" + "5e" * 32)
        log = folder / "log"
        with log.open("w") as output:
            command = [str(BINARY), "serve", "--listen=127.0.0.1:0", "--allow-network=127.0.0.1/32", *flags]
            self.process = subprocess.Popen(command, cwd=folder, env=clean, stdout=output, stderr=output)
        self.key = next(iter(keys.values()), "")

        def listening() -> re.Match[str] | None:
            assert self.process.poll() is None, log.read_text()
            return re.search(r"listening on (http://[\d.:]+)\s", log.read_text())

        self.url = eventually(listening)[1]

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, method: str, path: str, body: Any = None, key: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {key or self.key}"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=2 * PATIENCE) as reply:
            return json.loads(reply.read() or "null")

    def add(self, url: str, key: str | None = None, **fields: Any) -> str:
        """Registers a job that polls once, and then only when told to, unless `fields` say otherwise."""
        strategy = {"initial_interval": 300, "max_interval": 300, "jitter": False, "max_wait": None}
        return self.call("POST", "/v1/jobs", {"poll": {"url": url}, "strategy": strategy} | fields, key)["id"]

    def run(self, url: str, **fields: Any) -> str:
        """Also waits for the job to end."""
        job = self.add(url, **fields)
        assert "finished_at" in self.call("GET", f"/v1/jobs/{job}?wait={PATIENCE}")
        return job

    def job(self, job: str) -> Any:
        return self.call("GET", f"/v1/jobs/{job}")

    def page_of(self, job: str) -> str:
        return f"{self.url}/ui/jobs/{job}"
