"""What the two clients' waits share."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from ._errors import WaitTimeoutError

# For how long the server is asked to hold a reply: less than load balancers allow a silent connection.
HOLD = 25.0


class Deadline:
    def __init__(self, timeout: float | None, describe: Callable[[], str] = str) -> None:
        self._timeout, self._describe = timeout, describe
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def hold(self) -> float:
        return round(min(HOLD, self.left()), 3)

    def check(self) -> None:
        if not self.left():
            raise WaitTimeoutError(f"waited {self._timeout:g} s; {self._describe()}")


def still_running(ids: Collection[str]) -> str:
    if len(ids) == 1:
        return f"job {next(iter(ids))} is left running"
    return f"{len(ids)} jobs are left running: {', '.join(islice(ids, 10))}{', …' if len(ids) > 10 else ''}"


@contextmanager
def naming_on_interrupt(describe: Callable[[], str]) -> Iterator[None]:
    """Ctrl-C, or the cancel of a task, ends only the wait. Its traceback then says what goes on."""
    try:
        yield
    except (KeyboardInterrupt, asyncio.CancelledError) as interrupt:
        interrupt.args = (*interrupt.args, describe())
        raise
