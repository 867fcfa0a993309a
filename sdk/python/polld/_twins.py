"""What differs between the two clients. `_sync` is `_async` without its prefixes, so each name here has a twin."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._errors import PolldError

T = TypeVar("T")

sleep = time.sleep
async_sleep = asyncio.sleep


def from_property(request: Callable[[], T], refusal: str) -> T:
    return request()


def async_from_property(request: Callable[[], Awaitable[T]], refusal: str) -> T:
    """A property cannot await."""
    raise PolldError(refusal)


def in_thread(call: Callable[[], T]) -> T:
    return call()


async def async_in_thread(call: Callable[[], T]) -> T:
    return await asyncio.to_thread(call)
