"""One part of gigabytes, to a folder and to S3."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from .processes import (
    MIB,
    Broken,
    cpu_seconds,
    free_port,
    peak_resident_mib,
    process,
    resident_mib,
    scratch,
    wait_until,
)
from .report import Figure, Figures, Settings, median_of
from .servers import MORE_POLLS_THAN_ANY_RUN, call, start_mock, start_polld

NEIGHBOURS, NEIGHBOUR_INTERVAL = 20, 0.1
BLOCK_BYTES = 32 * MIB
KEYS = {"AWS_ACCESS_KEY_ID": "ACCESSKEY", "AWS_SECRET_ACCESS_KEY": "SECRETKEY"}


class FileServer(ThreadingHTTPServer):
    """Serves one file of random bytes, with ranges. It repeats a block that is in the page cache, so it reads no disk."""

    def __init__(self, block: Path, size: int, breaks_at: int | None) -> None:
        super().__init__(("127.0.0.1", 0), FileHandler)
        self.block, self.size, self.breaks_at, self.sent = block, size, breaks_at, 0
        self.url = f"http://127.0.0.1:{self.server_port}/file"


class FileHandler(BaseHTTPRequestHandler):
    server: FileServer

    def do_GET(self) -> None:
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        at = int(asked[1]) if asked else 0
        end, server.breaks_at = server.breaks_at or server.size, None
        self.send_response(206 if asked else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(server.size - at))
        if asked:
            self.send_header("Content-Range", f"bytes {at}-{server.size - 1}/{server.size}")
        self.end_headers()
        with server.block.open("rb") as block, suppress(ConnectionError):
            while at < end:
                sent = self.connection.sendfile(block, at % BLOCK_BYTES, min(BLOCK_BYTES - at % BLOCK_BYTES, end - at))
                at, server.sent = at + sent, server.sent + sent

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serve_file(size: int, breaks_at: int | None = None) -> Iterator[FileServer]:
    with scratch() as folder:
        (folder / "block").write_bytes(os.urandom(BLOCK_BYTES))
        with FileServer(folder / "block", size, breaks_at) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield server
            server.shutdown()


@contextmanager
def folder_storage() -> Iterator[str]:
    with scratch() as folder:
        yield folder.as_uri()


@contextmanager
def s3_storage() -> Iterator[str]:
    """SeaweedFS on loopback. polld finds it by the variables that are set meanwhile."""
    ports = {
        f"{role}.port{kind}": free_port() for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"]
    flags += ["-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.preStopSeconds=0"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    put = ["curl", "-sf", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"]
    put += ["-u", ":".join(KEYS.values()), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        scratch() as folder,
        patch.dict(os.environ, others | KEYS | {"AWS_ENDPOINT": endpoint}, clear=True),
        process("seaweedfs", "weed", "server", "-dir=.", *flags, cwd=folder),
    ):
        wait_until("SeaweedFS to start", lambda: subprocess.call([*put, f"{endpoint}/bench"]) == 0)
        yield "s3://bench/polld"


@dataclass(frozen=True)
class Fetched:
    mib_per_second: float
    cpu_seconds_per_gib: float
    memory_rise_mib: float
    neighbours_late_ms: float
    extra_bytes_percent: float


def fetch(storage: AbstractContextManager[str], size: int, breaks_at: int | None = None) -> Fetched:
    with (
        storage as url,
        serve_file(size, breaks_at) as files,
        start_mock() as mock,
        start_polld("SQLite", "--storage-url", url) as polld,
    ):
        polld.register(mock.job(f"job{n}", MORE_POLLS_THAN_ANY_RUN, NEIGHBOUR_INTERVAL) for n in range(NEIGHBOURS))
        mock.wait_for("polls", 10 * NEIGHBOURS)
        os.sync()
        mock.reset()
        memory, cpu, start = resident_mib(polld.child), cpu_seconds([polld.child]), time.monotonic()
        job = call(
            "POST",
            f"{polld.url}/v1/jobs",
            mock.job("large") | {"fetch": [{"name": "file", "request": {"url": files.url}}]},
        )
        while "finished_at" not in job and time.monotonic() < start + 600:
            job = call("GET", f"{polld.url}/v1/jobs/{job['id']}?wait=60")
        seconds, cpu = time.monotonic() - start, cpu_seconds([polld.child]) - cpu
        if job["state"] != "succeeded" or job["parts"][0]["size"] != size:
            raise Broken(f"the job is {job['state']}: {job.get('error')}")
        late = mock.timings()["gap_ms"]["p99"] - NEIGHBOUR_INTERVAL * 1000
        rise = peak_resident_mib(polld.child) - memory
        return Fetched(size / MIB / seconds, cpu / (size / 1024 / MIB), rise, late, (files.sent / size - 1) * 100)


def curl_and_sync(size: int) -> float:
    """In MiB a second."""
    with serve_file(size) as files, scratch() as folder:
        os.sync()
        start = time.monotonic()
        subprocess.run(["curl", "-sSf", "--noproxy", "*", "-o", folder / "file", files.url], check=True)
        subprocess.run(["sync", folder / "file"], check=True)
        return size / MIB / (time.monotonic() - start)


def huge_part(settings: Settings) -> Figures:
    """A part of 3 GiB to a folder and to S3, beside jobs that poll every 0.1 s. It needs SeaweedFS's `weed` on PATH."""
    if not shutil.which("weed"):
        raise Broken("weed was not found: install SeaweedFS, such as conda-forge's package, and put it on PATH")
    size, turns = settings.size(3072, 300) * MIB, range(settings.repeat)
    for name, storage in {"folder": folder_storage, "S3": s3_storage}.items():
        large, small, bare = [], [], []
        for _ in turns:
            large.append(fetch(storage(), size))
            small.append(fetch(storage(), size * 300 // 3072))
            if storage is folder_storage:
                bare.append(curl_and_sync(size))
        broken = fetch(storage(), size, breaks_at=size * 9 // 10)
        rates = [run.mib_per_second for run in large]
        yield median_of(f"{name}: rate", rates, "MiB/s")
        if bare:
            yield median_of(f"{name}: rate of curl and sync", bare, "MiB/s")
            yield Figure(f"{name}: share of that", median(rates) / median(bare), "times", at_least=0.5)
        rise = max(run.memory_rise_mib for run in (*large, broken))
        yield Figure(f"{name}: rise in resident memory", rise, "MiB", at_most=100)
        yield Figure(f"{name}: more bytes for a break at 90%", broken.extra_bytes_percent, "%", at_most=15)
        yield median_of(
            f"{name}: neighbours' lateness, p99", [run.neighbours_late_ms for run in large], "ms", at_most=100
        )
        costs = [[run.cpu_seconds_per_gib for run in runs] for runs in (large, small)]
        yield median_of(f"{name}: CPU a GiB", costs[0], "s")
        yield Figure(
            f"{name}: that, against a tenth of the size", median(costs[0]) / median(costs[1]), "times", at_most=1.2
        )
        yield median_of(f"{name}: rate at a tenth of the size", [run.mib_per_second for run in small], "MiB/s")
