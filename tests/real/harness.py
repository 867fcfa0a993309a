"""Starts programs on loopback, and calls polld."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGINT, SIGKILL
from typing import Any

import requests

BINARY = Path(os.environ.get("POLLD_BIN") or Path(__file__).parents[2] / "target/debug/polld").resolve()
SCRIPTS = Path(__file__).parent / "servers"
PATIENCE = 120
QUICK = {"initial_interval": 0.2, "max_interval": 0.2, "max_wait": PATIENCE}

http = requests.Session()
http.trust_env = False


def eventually(look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(folder: Path, port: int, *command: Any, **options: Any) -> Iterator[str]:
    """The same as `started`, but it gives the server's URL."""
    with started(folder, port, *command, **options):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def started(
    folder: Path, port: int, *command: Any, user: str | None = None, **variables: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server in `folder`. It sees none of the caller's keys, proxies or settings."""
    inherited = {name: os.environ[name] for name in ("PATH", "NODE_PATH") if name in os.environ}
    log = folder / "log"
    with log.open("a") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=inherited | {"HOME": str(folder)} | variables,
            user=user,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def is_listening() -> bool:
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(is_listening)
        yield process
    finally:
        process.send_signal(SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, SIGKILL)
        process.wait()


class Polld:
    def __init__(self, url: str) -> None:
        self.url = url

    def call(self, method: str, path: str, **options: Any) -> requests.Response:
        reply = http.request(method, self.url + path, timeout=2 * PATIENCE, **options)
        assert reply.ok, reply.text
        return reply

    def add(self, **job: Any) -> str:
        return self.call("POST", "/v1/jobs", json={"strategy": QUICK} | job).json()["id"]

    def job(self, job_id: str) -> Any:
        return self.call("GET", f"/v1/jobs/{job_id}").json()

    def wait(self, job_id: str) -> Any:
        return self.call("GET", f"/v1/jobs/{job_id}?wait={PATIENCE}").json()

    def run(self, **job: Any) -> Any:
        return self.wait(self.add(**job))

    def parts(self, job: Any) -> list[bytes]:
        return [self.call("GET", part["url"]).content for part in job.get("parts", [])]

    def cancel(self, job_id: str) -> Any:
        """Cancels a job that has been polled, and gives the step that told the upstream."""
        eventually(lambda: self.job(job_id).get("attempts"))
        self.call("POST", f"/v1/jobs/{job_id}/cancel")

        def cancel_steps() -> list[Any]:
            steps = self.call("GET", f"/v1/jobs/{job_id}/history").json()["items"]
            return [step for step in steps if step["phase"] == "cancel"]

        return eventually(cancel_steps)[0]

    def upload(self, name: str, content: bytes, content_type: str) -> str:
        headers = {"Content-Type": content_type}
        return self.call("POST", "/v1/files", params={"name": name}, data=content, headers=headers).json()["id"]

    def set_credential(self, name: str, origin: str, **credential: Any) -> str:
        self.call("PUT", f"/v1/credentials/{name}", json={"origins": [origin]} | credential)
        return name


@contextmanager
def running_polld(folder: Path, *flags: str, **variables: str) -> Iterator[Polld]:
    port = free_port()
    with socket.socket() as proxy:
        # Everything but loopback goes to a proxy that takes no connection, so no link can leave the machine.
        proxy.bind(("127.0.0.1", 0))
        confined = f"--proxy=http://127.0.0.1:{proxy.getsockname()[1]}", "--no-proxy=127.0.0.1"
        with serving(
            folder, port, BINARY, "serve", f"--listen=127.0.0.1:{port}", *confined, *flags, **variables
        ) as url:
            eventually(lambda: http.get(f"{url}/readyz").ok)
            yield Polld(url)


def ending(job: Any) -> str:
    """The error's code, or else the state."""
    return job["error"]["code"] if "error" in job else job["state"]
