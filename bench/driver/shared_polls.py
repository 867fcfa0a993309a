"""What `poll_many` saves. The upstream is a server of the driver's own, since it knows when each job's work ends."""

import json
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import mean

from .processes import wait_until
from .report import Figure, Figures, Settings
from .servers import Json, start_polld

REPLY = {"reply": "item"}
PENDING = {"pending": "item.status == 'running'"}


class Vendor(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.paths: list[str] = []
        self.work_ends: dict[str, float] = {}
        # The latest is the one that decides, since `pending` is followed by the job's own poll.
        self.told_done: dict[str, float] = {}

    def item(self, name: str) -> Json:
        now = time.monotonic()
        if now < self.work_ends[name]:
            return {"id": name, "status": "running"}
        self.told_done[name] = now
        return {"id": name, "status": "done"}

    def mean_lag(self) -> float:
        return mean(self.told_done[name] - end for name, end in self.work_ends.items())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    server: Vendor

    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        _, route, names = self.path.split("/")
        items = [self.server.item(name) for name in names.split("-")]
        body = json.dumps(items if route == "many" else items[0]).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def start_vendor() -> Iterator[Vendor]:
    with Vendor() as vendor:
        threading.Thread(target=vendor.serve_forever, daemon=True).start()
        try:
            yield vendor
        finally:
            vendor.shutdown()


def follow(settings: Settings, item_use: dict[str, str] | None, rate: int | None = None) -> Vendor:
    """Registers jobs for as long as one takes, and gives their upstream once all have ended."""
    jobs, seconds, rng = settings.size(5000, 300), settings.size(60, 3), random.Random(1)
    many = {"request": {"url": "many/{{ ids | join('-') }}"}, "items": "body", "id": "item.id"}
    with start_vendor() as vendor, start_polld() as polld:
        job = {
            "base_url": f"http://127.0.0.1:{vendor.server_port}",
            "upstream": "vendor",
            "poll": {"url": "one/{{ remote_id }}"},
            "poll_many": item_use and many | item_use,
        }
        polld.set_upstream("vendor", requests_per_second=rate)
        start = time.monotonic()
        for first in range(0, jobs, 5):
            time.sleep(max(0, start + seconds * first / jobs - time.monotonic()))
            names = [str(n) for n in range(first, first + 5)]
            vendor.work_ends.update({name: time.monotonic() + seconds * rng.uniform(0.75, 1.25) for name in names})
            polld.register(job | {"remote_id": name} for name in names)
        wait_until("every job to end", lambda: not polld.has_jobs("state=active"), 400)
    return vendor


def shared_polls(settings: Settings) -> Figures:
    """5,000 jobs of about 60 s, registered over a minute, with and without `poll_many`."""
    alone = follow(settings, None)
    yield Figure("alone: requests", len(alone.paths))
    yield Figure("alone: mean lag", alone.mean_lag(), "s")
    for name, item_use, most in (("reply", REPLY, 8), ("pending", PENDING, 25)):
        shared = follow(settings, item_use)
        yield Figure(f"{name}: requests, of those alone", 100 * len(shared.paths) / len(alone.paths), "%", at_most=most)
        yield Figure(f"{name}: mean lag", shared.mean_lag(), "s", at_most=alone.mean_lag())
    paced = follow(settings, REPLY, rate=5)
    last_lag = max(paced.told_done.values()) - max(paced.work_ends.values())
    yield Figure("reply at 5 requests a second: last verdict after the last work", last_lag, "s", at_most=60)
