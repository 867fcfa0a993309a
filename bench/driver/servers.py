"""The mock, Postgres and polld as child processes on loopback, and clients for them."""

import json
import os
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import psycopg

from .processes import MIB, PROGRAMS, ROOT, Broken, Child, free_port, process, scratch, wait_until

POLLD = Path(os.environ.get("POLLD_BIN", ROOT / "target/release/polld")).absolute()
BATCH = 1000
DAY = 86_400
API_KEY = "k" * 40
MORE_POLLS_THAN_ANY_RUN = 1_000_000

Json = dict[str, Any]
Engine = Literal["SQLite", "Postgres"]
ENGINES: tuple[Engine, ...] = ("SQLite", "Postgres")

http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method: str, url: str, body: Json | None = None) -> Json:
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), method=method)
    try:
        with http.open(request, timeout=120) as reply:
            answer: Json = json.loads(reply.read() or "{}")
            return answer
    except urllib.error.HTTPError as error:
        raise Broken(f"{method} {url} answered {error.code}: {error.read(300)!r}") from None


def wait_for_server(name: str, child: Child, url: str, seconds: float = 60) -> None:
    def answers() -> bool:
        if child.poll() is not None:
            raise Broken(f"{name} exited with status {child.returncode}")
        try:
            with http.open(url, timeout=10):
                return True
        except OSError:
            return False

    wait_until(f"{name} to start", answers, seconds, step=0.01)


def load(urls: Sequence[str], seconds: float, connections: int = 1, body: Json | None = None, rest: float = 0) -> Json:
    """Runs the load generator, whose `Plan` explains the arguments."""
    plan = {"urls": urls, "seconds": seconds, "connections": connections, "rest": rest}
    plan["body"] = None if body is None else json.dumps(body)
    run = subprocess.run([PROGRAMS / "load"], input=json.dumps(plan), capture_output=True, text=True, check=False)
    if run.returncode:
        raise Broken(run.stderr.strip())
    seen: Json = json.loads(run.stdout)
    return seen


@dataclass
class Mock:
    child: Child
    url: str
    tls_url: str

    def job(self, name: str, polls: int = 1, interval: float = 1, **strategy: object) -> Json:
        """A job that succeeds at its `polls`-th poll, at a fixed interval, and calls back here."""
        return {
            "poll": {"url": f"{self.url}/jobs/{name}?polls={polls}"},
            "webhook": {"url": f"{self.url}/hook?id={name}"},
            "strategy": {"initial_interval": interval, "multiplier": 1, "jitter": False, **strategy},
        }

    def typical_job(self, name: str, polls: int, interval: float, over_tls: bool = False) -> Json:
        """As a preset shapes a table's row, with a var and a label that no other job has."""
        base_url = self.tls_url if over_tls else self.url
        download = {"url": "jobs/{{ poll.body.id }}/result", "query": {"sku": "{{ vars.sku }}"}}
        return self.job(name, polls, interval) | {
            "base_url": base_url,
            "vars": {"key": API_KEY, "sku": name},
            "headers": {"Authorization": "Bearer {{ vars.key }}"},
            "submit": {"url": "jobs", "json": {"name": name, "format": "csv"}},
            "remote_id": "{{ submit.body.id }}",
            "poll": {"url": "jobs/{{ remote_id }}", "query": {"polls": str(polls)}},
            "status": {"from": "body.status"},
            "rules": [{"when": "body.error", "then": "failed", "message": "{{ body.error.message }}"}],
            "fetch": [{"name": "report", "request": download}],
            "cancel": {"method": "DELETE", "url": "jobs/{{ remote_id }}"},
            "labels": {"team": "reports", "sku": name},
            "webhook": {"url": f"{base_url}/hook?id={name}"},
        }

    def certificate(self) -> str:
        return str(call("GET", f"{self.url}/certificate")["pem"])

    def waiting_job(self, name: str) -> Json:
        return self.job(name, initial_delay=DAY, max_wait=None)

    def counts(self) -> dict[str, int]:
        return call("GET", f"{self.url}/counts")

    def timings(self) -> Json:
        return call("GET", f"{self.url}/timings")

    def reset(self) -> None:
        call("POST", f"{self.url}/reset")

    def wait_for(self, count: str, least: int, seconds: float = 180) -> None:
        wait_until(f"the mock's {count} to reach {least:,}", lambda: self.counts()[count] >= least, seconds)


@contextmanager
def start_mock(allowed_per_second: int | None = None) -> Iterator[Mock]:
    port, tls_port = free_port(), free_port()
    limit = [allowed_per_second] if allowed_per_second else []
    with process("mock", PROGRAMS / "mock", port, tls_port, *limit) as child:
        mock = Mock(child, f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}")
        wait_for_server("the mock", child, f"{mock.url}/counts")
        yield mock


@dataclass
class Database:
    url: str
    folder: Path
    server: Child | None = None

    def size_mib(self) -> float:
        """SQLite's files; or Postgres's tables and indexes, without the log that `max_wal_size` bounds."""
        if not self.server:
            return sum(file.stat().st_size for file in self.folder.iterdir()) / MIB
        with psycopg.connect(self.url) as connection:
            [(size,)] = connection.execute("SELECT pg_database_size(current_database())")
            return int(size) / MIB


def postgres_programs() -> Path:
    on_path = shutil.which("initdb")
    installed = [Path(on_path).resolve().parent] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not installed:
        raise Broken("initdb was not found: install Postgres, or put its programs on PATH")
    return installed[-1]


@contextmanager
def start_database(engine: Engine) -> Iterator[Database]:
    """An empty database. Postgres is a cluster of its own with default settings, so every commit is synced."""
    with scratch() as folder:
        if engine == "SQLite":
            yield Database("sqlite://polld.db", folder)
            return
        programs, port = postgres_programs(), str(free_port())
        user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        if user:
            shutil.chown(folder, user)
        initdb = [programs / "initdb", "-U", "bench", "-A", "trust", "-E", "UTF8", folder]
        with process("postgres", *initdb, user=user, cwd=folder) as child:
            if child.wait():
                raise Broken("initdb failed")
        serve = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", ""]
        with process("postgres", *serve, user=user, cwd=folder, stop=signal.SIGINT) as server:
            probe = [str(programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", port, "-U", "bench", "-d", "postgres"]
            wait_until("Postgres to start", lambda: subprocess.call(probe) == 0)
            yield Database(f"postgres://bench@127.0.0.1:{port}/postgres", folder, server)


class Polld:
    """One node, with default settings but for `flags`."""

    def __init__(self, stack: ExitStack, database: Database, flags: Sequence[str], binary: Path) -> None:
        self.stack, self.database, self.flags, self.binary = stack, database, flags, binary
        self.start()

    def launch(self) -> None:
        address = f"127.0.0.1:{free_port()}"
        argv = [self.binary, "serve", "--listen", address, "--database-url", self.database.url, *self.flags]
        env = {name: value for name, value in os.environ.items() if not name.startswith("POLLD_")}
        self.child = self.stack.enter_context(process("polld", *argv, cwd=self.database.folder, env=env))
        self.url = f"http://{address}"

    def start(self) -> float:
        """Returns the seconds until it was ready."""
        began = time.monotonic()
        self.launch()
        wait_for_server("polld", self.child, f"{self.url}/readyz")
        return time.monotonic() - began

    def stop(self, how: signal.Signals) -> None:
        self.child.send_signal(how)
        self.child.wait(15)

    def processes(self) -> list[Child]:
        return [self.child, self.database.server] if self.database.server else [self.child]

    def register(self, jobs: Iterable[Json]) -> list[str]:
        """Returns the new jobs' ids."""
        ids, remaining = [], iter(jobs)
        while batch := list(islice(remaining, BATCH)):
            for item in call("POST", f"{self.url}/v1/jobs/batch", {"jobs": batch})["items"]:
                if "job" not in item:
                    raise Broken(f"a job was refused: {item}")
                ids.append(item["job"]["id"])
        return ids

    def set_upstream(self, name: str, **settings: object) -> None:
        call("PUT", f"{self.url}/v1/upstreams/{name}", settings)

    def has_jobs(self, query: str) -> bool:
        return bool(call("GET", f"{self.url}/v1/jobs?limit=1&{query}")["items"])


@contextmanager
def start_nodes(engine: Engine, count: int, *flags: str, binary: Path = POLLD) -> Iterator[list[Polld]]:
    if not POLLD.is_file():
        raise Broken(f"{POLLD} is missing: run `cargo build --release`, or set POLLD_BIN")
    if engine == "Postgres":
        flags += ("--secret-key", subprocess.check_output([POLLD, "keygen"], text=True).strip())
    with start_database(engine) as database, ExitStack() as stack:
        yield [Polld(stack, database, flags, binary) for _ in range(count)]


@contextmanager
def start_polld(engine: Engine = "SQLite", *flags: str, binary: Path = POLLD) -> Iterator[Polld]:
    with start_nodes(engine, 1, *flags, binary=binary) as [polld]:
        yield polld
