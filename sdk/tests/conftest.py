import subprocess
import sys
import textwrap

import pytest
from servers import Mock, Polld


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


@pytest.fixture
def server(tmp_path):
    polld = Polld(tmp_path)
    yield polld
    polld.kill()


@pytest.fixture
def script(tmp_path):
    """Starts a user's script in a session of its own, as a shell would."""
    started = []

    def start(source):
        command, pipe = [sys.executable, "-uc", textwrap.dedent(source)], subprocess.PIPE
        started.append(
            subprocess.Popen(
                command, cwd=tmp_path, text=True, start_new_session=True, stdin=pipe, stdout=pipe, stderr=pipe
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
