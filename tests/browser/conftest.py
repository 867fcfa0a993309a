import shutil
from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright
from servers import ALPHA_KEY, BRAVO_KEY, PATIENCE, Mock, Polld

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Any test fails if a script throws, or if a page attempts what its policy forbids."""
    faults: list[str] = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: faults.append(line.text) if "Content Security Policy" in line.text else None)
        yield page
    assert faults == []


@pytest.fixture
def mock() -> Iterator[Mock]:
    with Mock() as server:
        yield server
        server.shutdown()


@pytest.fixture
def start(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Polld]]:
    started: list[Polld] = []

    def start(*flags: str, **keys: str) -> Polld:
        started.append(Polld(tmp_path_factory.mktemp("polld"), keys, *flags))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def polld(start: Callable[..., Polld]) -> Polld:
    return start()


@pytest.fixture
def keyed(start: Callable[..., Polld]) -> Polld:
    return start(alpha=ALPHA_KEY, bravo=BRAVO_KEY)
