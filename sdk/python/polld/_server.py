"""Runs `polld local`, which stops by itself when this process does."""

import json
import logging
import os
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ._errors import LocalServerError

# A stop gives the requests in flight 7 s.
STOP_TIME = 15


def program() -> str:
    if named := os.environ.get("POLLD_BIN"):
        return named
    # The wheel's record has the place, except after `pip install --target`.
    places = [Path(__file__).parents[1] / "bin/polld"]
    with suppress(metadata.PackageNotFoundError):
        places += [Path(file.locate()) for file in metadata.files("polld") or () if file.name == "polld"]
    for place in reversed(places):
        if place.is_file():
            return str(place)
    raise LocalServerError("the polld program is missing: install this package's wheel, or set POLLD_BIN")


class LocalServer:
    def __init__(self, path: str | os.PathLike[str] | None, args: Sequence[str]) -> None:
        if isinstance(args, str):
            raise TypeError('args must be a list, such as ["--log-level", "info"]')
        command = [program(), "local", *([] if path is None else [f"--path={os.fspath(path)}"]), *args]
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C at a prompt or in a notebook does not reach it.
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except OSError as error:
            raise LocalServerError(f"cannot run {command[0]}: {error.strerror}") from None
        self._is_ready = False
        self._last_words: deque[str] = deque(maxlen=20)
        self._reader = threading.Thread(target=self._read_log, name="polld-log", daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        assert self._child.stderr
        with self._child.stderr as log:
            for line in log:
                self._last_words.append(line.decode(errors="replace").rstrip())
                if self._is_ready:
                    logging.getLogger("polld").warning("%s", self._last_words[-1])

    def wait_until_ready(self) -> tuple[str, str]:
        """Gives its URL and its key."""
        assert self._child.stdout
        try:
            with self._child.stdout as output:
                greeting = json.loads(output.readline())
            self._is_ready = True
            return greeting["url"], greeting["key"]
        except ValueError:
            self.stop()
            raise self._failure("did not start") from None
        except BaseException:
            self.stop()
            raise

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise self._failure("has stopped") from None

    def _failure(self, what: str) -> LocalServerError:
        self._reader.join(1)
        words = "\n".join(self._last_words) or f"its exit status is {self._child.returncode}"
        return LocalServerError(f"the local polld {what}: {words}")

    def stop(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()
        # One that has not started ends by itself, and a signal could cut its last words short.
        if self._is_ready:
            self._child.terminate()
        try:
            self._child.wait(STOP_TIME)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
