"""Throwaway child processes, and what they cost."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "bench/target"
PROGRAMS = TARGET / "release/examples"
LOGS = TARGET / "logs"
MIB = 2**20

Child = subprocess.Popen[bytes]


class Broken(Exception):
    """A case could not be measured."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(what: str, ready: Callable[[], bool], seconds: float = 60, step: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise Broken(f"waited {seconds:g} s for {what}")
        time.sleep(step)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for a database. Not under /tmp by default: that is often in memory, where a sync is free."""
    with tempfile.TemporaryDirectory(prefix="polld-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        yield Path(folder)


@contextmanager
def process(log_name: str, *argv: object, stop: signal.Signals = signal.SIGTERM, **options: Any) -> Iterator[Child]:
    """Runs a child for the length of the block."""
    with (LOGS / f"{log_name}.log").open("ab") as log:
        child = subprocess.Popen([str(arg) for arg in argv], stdin=subprocess.PIPE, stdout=log, stderr=log, **options)
    with child:
        try:
            yield child
        finally:
            child.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                child.wait(12)
            child.kill()


def cpu_seconds(children: Iterable[Child]) -> float:
    """User and system time of these processes and all their descendants, ended ones included."""
    total = 0.0
    for child in children:
        root = psutil.Process(child.pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = member.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
    return total


def machine_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq + times.steal


def resident_mib(child: Child) -> float:
    return psutil.Process(child.pid).memory_info().rss / MIB


def peak_resident_mib(child: Child) -> float:
    """The kernel's high-water mark, which misses no spike between samples."""
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_text())
    if not peak:
        raise Broken(f"process {child.pid} has ended")
    return int(peak[1]) / 1024
