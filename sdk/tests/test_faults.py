import os
import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polld
import pytest
from servers import KEY, PROGRAM, Mock, free_port, is_listening, relay, until


def test_a_server_that_is_not_there_is_one_error():
    url = f"http://127.0.0.1:{free_port()}"
    client = polld.Client(url, KEY, retry_for=0.2)
    for call in (client.get, client.wait_for_job, lambda _: client.submit_many([{}])):
        with pytest.raises(polld.UnreachableError, match=f"cannot reach polld at {url}") as raised:
            call("id")
        assert raised.value.__context__ is None


def test_a_server_that_is_not_polld_is_named():
    with Mock(lambda _: (200, "text/html", b"<html>")) as other, pytest.raises(polld.ApiError, match="not polld's"):
        polld.Client(other.url).get("id")


def test_a_key_is_never_shown(server):
    for url, key in [(server.url, f"{KEY}x"), (server.url, f"{KEY}\nx"), (f"http://me:{KEY}@127.0.0.1", "")]:
        with pytest.raises(polld.PolldError) as raised:
            polld.Client(url, key).summary()
        assert KEY not in "".join(traceback.format_exception(raised.value))
    assert KEY not in repr(polld.Client(server.url, KEY))


def test_the_variables_name_the_server_and_no_proxy_sees_a_loopback_one(server, mock, monkeypatch):
    for name, value in {
        "POLLD_URL": server.url + "/",
        "POLLD_KEY": KEY + "\n",
        "http_proxy": mock.url,
        "no_proxy": "",
    }.items():
        monkeypatch.setenv(name, value)
    assert polld.Client().summary().total == 0 and not mock.requests


def test_a_lost_reply_doubles_no_work(server, mock):
    job = mock.job("/job", "done", submit={"url": mock.on("/start", {})})
    with relay(server.url, lambda request: len(proxy.requests) == 1 or "rerun" in request.path) as proxy:
        client = polld.Client(proxy.url)
        ended = client.submit_and_wait(job)
        assert (proxy.counts()["/v1/jobs"], client.summary().total) == (2, 1)
        with pytest.raises(polld.UnreachableError, match="may have been done"):
            client.rerun(ended, force=True)
        assert client.wait_for_job(ended).run == mock.counts()["/start"] == 2


def test_waits_outlast_a_restart(server, mock):
    client = polld.Client(server.url, KEY, retry_for=0)
    job = client.submit(mock.job("/job", "running"))
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(client.wait_for_job, job, 60), pool.submit(next, client.as_completed([job], 60))]
        until(lambda: mock.counts()["/job"] > 3)
        server.kill()
        mock.on("/job", {"status": "done"})
        server.start()
        assert [wait.result().state for wait in waits] == ["succeeded"] * 2


@pytest.mark.parametrize("wait", ["client.submit_and_wait(job)", "list(client.as_completed([client.submit(job)]))"])
def test_ctrl_c_names_the_job_and_leaves_it_running(script, mock, tmp_path, wait):
    process = script(f"""
        import polld, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        job = {mock.job("/job", "running")}
        with polld.local() as client:
            {wait}
        """)
    until(lambda: mock.counts()["/job"] > 3)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    with polld.local(tmp_path / "polld.db") as client:
        [job] = client.jobs(state="polling")
    assert f"KeyboardInterrupt: job {job.id} is left running" in errors


def test_the_next_local_waits_for_the_server_of_a_killed_script(script, tmp_path):
    """The submit is in flight at the kill, and a fork of the script lives on."""

    def answer(request):
        if request.route == "/start":
            # Longer than `local` waits for a server that is not stopping.
            time.sleep(2.5)
        return {"status": "done"} if request.route == "/job" else {}

    with Mock(answer) as upstream:
        job = {
            "submit": {"url": upstream.url + "/start"},
            "poll": {"url": upstream.url + "/job"},
            "idempotency_key": "1",
        }
        process = script(f"""
            import os, polld, sys
            client = polld.local()
            if os.fork() == 0:
                sys.stdin.read()
                os._exit(0)
            print(client.url)
            client.submit_and_wait({job})
            """)
        url = process.stdout.readline().strip()
        until(lambda: upstream.requests)
        process.kill()
        with polld.local(tmp_path / "polld.db") as client:
            assert client.submit_and_wait(job).state == "succeeded"
        assert upstream.counts()["/start"] == 1 and not is_listening(url)


def test_a_temporary_database_goes_with_a_killed_script(script, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = script("import polld; client = polld.local(None); print(); input()")
    process.stdout.readline()
    assert list(tmp_path.iterdir())
    process.kill()
    until(lambda: not list(tmp_path.iterdir()))


def test_a_local_server_has_a_key_that_other_processes_cannot_see(polld_client):
    with pytest.raises(polld.ApiError, match="401"):
        polld.Client(polld_client.url, "").summary()
    connection = polld_client._connection
    key = connection._http.headers["authorization"].split()[1]
    shown = Path(f"/proc/{connection.server._child.pid}")
    assert all(key.encode() not in (shown / name).read_bytes() for name in ("cmdline", "environ"))


def test_the_variables_of_a_real_server_do_not_reach_a_local_one(tmp_path, monkeypatch):
    variables = {"DATABASE_URL": f"sqlite://{tmp_path}/real.db", "NO_AUTH": "1", "SECRET_KEY": "bad", "LISTEN": "bad"}
    for name, value in variables.items():
        monkeypatch.setenv(f"POLLD_{name}", value)
    with polld.local(tmp_path / "my jobs?#%.db") as client:
        assert client.summary().total == 0
    assert all(file.name.startswith("my jobs?#%.db") for file in tmp_path.iterdir())


def test_a_start_that_fails_has_the_programs_words(server, tmp_path, monkeypatch):
    def fails(words, *arguments):
        with pytest.raises(polld.LocalServerError, match=words):
            polld.local(*arguments)

    fails("another polld is using", tmp_path / "polld.db")
    with polld.local(tmp_path / "local.db"):
        fails("another polld is using", tmp_path / "local.db")
    fails("cannot open the database", tmp_path / "missing/polld.db")
    fails("unexpected argument '--lese'", None, ["--lese"])
    fails("--database-url is for `polld serve`", None, ["--database-url=sqlite://other.db"])
    monkeypatch.setenv("POLLD_BIN", PROGRAM + "-missing")
    fails("cannot run .*-missing", None)


def test_a_wait_ends_when_its_local_server_has_died(polld_client, mock):
    job = polld_client.submit(mock.job("/job", "running"))
    polld_client._connection.server._child.kill()
    with pytest.raises(polld.LocalServerError, match="has stopped"):
        polld_client.wait_for_job(job, timeout=60)
