"""pytest finds this by itself, wherever the package is installed."""

from collections.abc import Iterator

import pytest

from . import Client, local


@pytest.fixture
def polld_client() -> Iterator[Client]:
    """A client of a polld that has no jobs yet, and lasts for this test."""
    with local(None) as client:
        yield client
