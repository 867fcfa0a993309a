"""Runs the manual's programs as they are written. The preset that they name is pointed at a mock of its vendor."""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import polld
import pytest
from servers import KEY, PROGRAM, ROOT, Mock, Polld, free_port, is_listening, until

PAGES = ["README.md", "docs/python.md", "docs/typescript.md", "docs/from-scrape-do-python.md"]
URLS = [f"https://shop.example/{n}" for n in range(500)]


@pytest.fixture
def vendor():
    targets = {}

    def answer(request):
        assert request.headers["X-Token"] == "my-token"
        match request.route.split("/")[2:]:
            case []:
                targets[id := uuid.uuid4().hex] = json.loads(request.body)["Targets"][0]
                return {"JobID": id, "TaskIDs": ["task"]}
            case [id]:
                return {"Status": "success", "TaskIDs": ["task"]}
            case [id, _]:
                return {"URL": targets[id], "Content": "<html>"}

    with Mock(answer) as server:
        yield server


@pytest.fixture
def run(tmp_path, vendor, monkeypatch):
    """Writes each code block that has a title to a file of that name, and runs commands beside them."""
    for page in PAGES:
        for name, source in re.findall(r'(?ms)^```\w+ title="(.+?)"\n(.*?)^```', (ROOT / page).read_text()):
            (tmp_path / name).write_text(source)
    (tmp_path / "urls.txt").write_text("\n".join(URLS) + "\n")

    preset, changes = re.subn(r"base_url: .*", f"base_url: {vendor.url}", (ROOT / "presets/scrape-do.yaml").read_text())
    assert changes == 1
    (tmp_path / "presets").mkdir()
    (tmp_path / "presets/scrape-do.yaml").write_text(preset)
    (tmp_path / "program").write_text(f'#!/bin/sh\nexec "{PROGRAM}" "$@" --presets-dir "{tmp_path}/presets"\n')
    (tmp_path / "program").chmod(0o755)
    monkeypatch.setenv("POLLD_BIN", str(tmp_path / "program"))
    monkeypatch.setenv("SCRAPE_DO_TOKEN", "my-token")

    def command(*argv):
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return command


@pytest.fixture
def compiled(run, tmp_path):
    """The TypeScript programs, checked against the installed package's types."""
    (tmp_path / "node_modules").symlink_to(Path(os.environ["NODE_PROJECT"], "node_modules"))
    flags = ["--strict", "--target", "es2022", "--module", "nodenext", "--types", "node"]
    run("node_modules/.bin/tsc", *flags, *tmp_path.glob("*.mts"))


def check_the_500_jobs(run, vendor, folder, source, *command):
    assert len([line for line in (folder / source).read_text().splitlines() if line]) <= 8
    for _ in range(2):
        shutil.rmtree(folder / "pages", ignore_errors=True)
        run(*command)
        assert sorted(json.loads(page.read_text())["URL"] for page in (folder / "pages").iterdir()) == sorted(URLS)
        assert vendor.counts()["/jobs"] == len(URLS)


def test_500_jobs_in_python(run, vendor, tmp_path):
    check_the_500_jobs(run, vendor, tmp_path, "many.py", sys.executable, "many.py")


def test_the_typescript_guide(run, compiled, vendor, tmp_path):
    check_the_500_jobs(run, vendor, tmp_path, "many.mts", "node", "many.mjs")
    assert "<html>" in run("node", "one.mjs")


@pytest.mark.parametrize("name", ["readme.py", "one.py", "one_async.py", "moved.py", "paced.py"])
def test_a_program_prints_its_page(run, name):
    assert "<html>" in run(sys.executable, name)


def test_the_test_on_the_fixture(run):
    assert "1 passed" in run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "test_scrape.py")


def test_the_fastapi_receiver(run, tmp_path):
    server, port = Polld(tmp_path, "--presets-dir", "presets"), free_port()
    client, url = polld.Client(server.url, KEY), f"http://127.0.0.1:{port}/hooks/polld"
    variables = {"POLLD_URL": server.url, "POLLD_KEY": KEY, "WEBHOOK_SECRET": client.webhook_secret()}
    command = [sys.executable, "-m", "uvicorn", "receiver:app", "--port", str(port)]
    receiver = subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables)
    try:
        until(lambda: is_listening(url))
        job = {"preset": "scrape-do", "vars": {"token": "my-token"}, "submit": {"json": {"Targets": URLS[:1]}}}
        page = tmp_path / f"pages/{client.submit(job, webhook={'url': url}).id}.json"
        until(page.exists)
        assert json.loads(page.read_text())["URL"] == URLS[0]
        assert httpx.post(url, content=b"{}", trust_env=False).status_code == 401
    finally:
        receiver.terminate()
        receiver.wait()
        server.kill()
