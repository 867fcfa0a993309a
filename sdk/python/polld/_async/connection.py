"""Sends requests, and sends them again where that can do no harm."""

import ipaddress
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from .._errors import ApiError, PolldError, UnreachableError
from .._server import LocalServer
from .._twins import async_in_thread, async_sleep
from .._waiting import Deadline
from .._wire import encode, path_of, query_of, refusal_in

T = TypeVar("T")

# After these, the server cannot have seen the request.
NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
SERVER_AWAY = (502, 503, 504)
CONNECT_TIME = 5.0
SILENCE = 60.0


class AsyncConnection:
    def __init__(self, url: str | None, key: str | None, retry_for: float, outlast: float) -> None:
        address = _address(url or os.environ.get("POLLD_URL") or "http://127.0.0.1:8080")
        key = (os.environ.get("POLLD_KEY", "") if key is None else key).strip()
        # The HTTP library's own complaint would quote the key.
        if not (key.isascii() and key.isprintable()):
            raise PolldError("the key must be ASCII, on one line")
        self.url = str(address).rstrip("/")
        self.server: LocalServer | None = None
        self._retry_for, self._outlast, self.has_answered = retry_for, outlast, False
        self._http = httpx.AsyncClient(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            # Each wait holds a connection, and none may queue behind the others.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            trust_env=not _is_loopback(address.host),
        )

    async def close(self) -> None:
        await self._http.aclose()
        if self.server:
            await async_in_thread(self.server.stop)

    async def call(
        self,
        route: str,
        *names: object,
        query: Mapping[str, object] | None = None,
        body: object = None,
        repeatable: bool = False,
        waiting: Deadline | None = None,
        hold: bool = False,
    ) -> Any:
        """The reply's JSON. `body` is a value, or JSON that is already encoded."""

        async def parse(response: httpx.Response) -> Any:
            if not await response.aread():
                return None
            try:
                return response.json()
            except ValueError:
                raise refusal_in(response) from None

        content = body if body is None or isinstance(body, bytes) else encode(body)
        headers = {"Content-Type": "application/json"} if content else {}
        return await self.send(route, names, parse, query, headers, lambda: content, repeatable, waiting, hold)

    async def send(
        self,
        route: str,
        names: tuple[object, ...],
        read: Callable[[httpx.Response], Awaitable[T]],
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        content: Callable[[], bytes | AsyncIterator[bytes] | None] = lambda: None,
        repeatable: bool = False,
        waiting: Deadline | None = None,
        hold: bool = False,
    ) -> T:
        """A request that is `waiting` outlasts a restart. With `hold`, the server answers once there is news."""
        method, template = route.split()
        path = path_of(template, names)
        repeatable = repeatable or method in ("GET", "PUT", "PATCH")
        patience = self._outlast if waiting and self.has_answered else self._retry_for
        give_up_at, pause = math.inf, 0.05
        while True:
            if self._http.is_closed:
                raise PolldError("the client is closed: read a job's result and parts inside its `with` block")
            parameters = query_of({**(query or {}), "wait": waiting.hold() if waiting and hold else None})
            silence = min(SILENCE, waiting.left() + CONNECT_TIME) if waiting else SILENCE
            timeout = httpx.Timeout(silence, connect=CONNECT_TIME)
            try:
                async with self._http.stream(
                    method, path, params=parameters, headers=headers, content=content(), timeout=timeout
                ) as response:
                    if response.is_success:
                        self.has_answered = True
                        return await read(response)
                    await response.aread()
                failure: PolldError = refusal_in(response)
                may_repeat = repeatable and response.status_code in SERVER_AWAY
            except httpx.RequestError as error:
                why = f"cannot reach polld at {self.url}: {str(error) or type(error).__name__}"
                may_repeat = repeatable or isinstance(error, NOT_SENT)
                failure = UnreachableError(why if may_repeat else f"{why}; {method} {path} may have been done")
            if self.server and not isinstance(failure, ApiError):
                self.server.check_running()
            give_up_at = min(give_up_at, time.monotonic() + patience)
            if not may_repeat or time.monotonic() + pause > give_up_at:
                raise failure
            if waiting:
                waiting.check()
            await async_sleep(min(pause, waiting.left()) if waiting else pause)
            pause = min(2 * pause, 1.0)

    async def items(self, route: str, query: Mapping[str, object]) -> AsyncIterator[Any]:
        """Those of every page."""
        cursor = None
        while True:
            page = await self.call(route, query={"limit": 500, **query, "cursor": cursor})
            for item in page["items"]:
                yield item
            if not (cursor := page.get("next_cursor")):
                return


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url.strip())
        if address.scheme in ("http", "https") and address.host and not (address.userinfo or address.query):
            return address
    raise PolldError("polld's URL must be like http://127.0.0.1:8080, with no password or query")


def _is_loopback(host: str) -> bool:
    """A proxy that the environment names cannot reach such a server, and must not see its key."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
