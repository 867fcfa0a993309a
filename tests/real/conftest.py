import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import BINARY, Polld, eventually, free_port, running_polld, serving


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """For the server that a module tests against."""
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def polld(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Polld]:
    with running_polld(tmp_path_factory.mktemp("polld")) as node:
        yield node


@pytest.fixture
def postgres() -> Iterator[tuple[str, str]]:
    """The flags of a node on a new cluster."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(initdb).resolve().parent
    # Postgres refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    port = free_port()
    address = "-h127.0.0.1", f"-p{port}"
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)
        subprocess.run([initdb, "-Ddata", "-Upolld", "-Atrust", "-EUTF8", "-N"], cwd=home, user=user, check=True)
        with serving(Path(home), port, programs / "postgres", "-Ddata", *address, "-k", "", user=user):
            eventually(lambda: subprocess.call([programs / "pg_isready", *address]) == 0)
            key = subprocess.check_output([BINARY, "keygen"], text=True).strip()
            yield f"--database-url=postgres://polld@127.0.0.1:{port}/postgres", f"--secret-key={key}"
