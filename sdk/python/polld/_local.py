import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from ._async.client import AsyncClient
from ._server import LocalServer
from ._sync.client import Client


def local(path: str | os.PathLike[str] | None = "polld.db", args: Sequence[str] = ()) -> Client:
    """Starts polld on a free loopback port, and gives its client. It stops when that is closed, or this process ends.

    Jobs are kept in `path`, and go on at the next start. With None they last only as long as the server.
    `args` are more flags, as for `polld serve`.
    """
    server = LocalServer(path, args)
    client = Client(*server.wait_until_ready())
    client._connection.server = server
    return client


@asynccontextmanager
async def local_async(
    path: str | os.PathLike[str] | None = "polld.db", args: Sequence[str] = ()
) -> AsyncIterator[AsyncClient]:
    """As `local`, for `async with`."""
    server = LocalServer(path, args)
    try:
        async with AsyncClient(*await asyncio.to_thread(server.wait_until_ready)) as client:
            client._connection.server = server
            yield client
    finally:
        await asyncio.to_thread(server.stop)
