"""MCP, with the official Python client, and with FastMCP's client of the tasks extension."""

import asyncio
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from signal import SIGKILL

import fastmcp
import pytest
from fastmcp_tasks import call_tool_task
from harness import BINARY, QUICK, Polld, eventually, free_port, http, started
from mcp import Client, StdioServerParameters

IMAGE = b"\x89PNG\r\n\x1a\n\x00\xff"


class Vendor(BaseHTTPRequestHandler):
    """Renders each prompt once `ready` is set. The prompt is the work's id, and `bad` fails."""

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
        self.server.submits.append((prompt, self.headers["X-Key"]))
        self.reply(json.dumps({"id": prompt}).encode())

    def do_GET(self):
        if self.path == "/image":
            self.reply(IMAGE, "image/png")
        else:
            ending = "failed" if self.path == "/jobs/bad" else "done"
            self.reply(json.dumps({"status": ending if self.server.ready.is_set() else "running"}).encode())

    def reply(self, body, content_type="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def vendor():
    with ThreadingHTTPServer(("127.0.0.1", 0), Vendor) as server:
        server.submits, server.ready = [], threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def preset(vendor):
    return {
        "name": "render",
        "description": "Renders an image.",
        "tool": True,
        "vars": [
            {"name": "prompt", "description": "What to show.", "required": True, "type": "string"},
            {"name": "token", "description": "The key.", "required": True, "value": "hush"},
        ],
        "job": {
            "base_url": f"http://127.0.0.1:{vendor.server_port}",
            "headers": {"X-Key": "{{ vars.token }}"},
            "submit": {"url": "jobs", "fill": {"prompt": "{{ vars.prompt }}"}},
            "remote_id": "{{ submit.body.id }}",
            "poll": {"url": "jobs/{{ remote_id }}"},
            "fetch": [{"name": "image", "request": {"url": "image"}}],
            "output": {"of": "{{ remote_id }}"},
            "strategy": QUICK,
        },
    }


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("way", ["http", "stdio to a server", "stdio with a database"])
def test_the_official_client_calls_a_tool(polld, vendor, preset, tmp_path, way, mode):
    polld.call("PUT", "/v1/presets/render", json=preset)
    (tmp_path / "render.json").write_text(json.dumps(preset))
    vendor.ready.set()
    flags = ["--url", polld.url] if way == "stdio to a server" else ["--presets-dir", "."]
    stdio = StdioServerParameters(command=str(BINARY), args=["mcp", *flags], cwd=tmp_path)

    async def talk():
        async with Client(f"{polld.url}/mcp" if way == "http" else stdio, mode=mode) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools.keys() == {"render", "wait_for_job", "cancel_job"}
            assert tools["render"].input_schema["properties"].keys() == {"prompt", "idempotency_key"}

            arguments = {"prompt": "fox", "idempotency_key": f"{way} {mode}"}
            first, again = [await client.call_tool("render", arguments) for _ in range(2)]
            waited = await client.call_tool("wait_for_job", {"id": first.structured_content["id"]})
            assert not first.is_error and first.structured_content["output"] == {"of": "fox"}
            assert first.structured_content == again.structured_content == waited.structured_content
            assert http.get(str(first.content[1].uri)).content == IMAGE

            failed = await client.call_tool("render", {"prompt": "bad"})
            assert failed.is_error and failed.structured_content["error"]["code"] == "upstream_failed"
            assert "hush" not in repr((tools, first, failed))

    asyncio.run(talk())
    assert vendor.submits == [("fox", "hush"), ("bad", "hush")]


def test_a_task_outlasts_a_kill(vendor, preset, tmp_path):
    port = free_port()

    @contextmanager
    def running():
        with started(tmp_path, port, BINARY, "serve", f"--listen=127.0.0.1:{port}") as process:
            eventually(lambda: http.get(f"{polld.url}/readyz").ok)
            yield process

    async def talk():
        async with fastmcp.Client(f"{polld.url}/mcp") as client:
            prompts = "fox", "bad", "dropped"
            tasks = [await call_tool_task(client, "render", {"prompt": one}, raise_on_error=False) for one in prompts]
            good, bad, dropped = tasks
            eventually(lambda: all(polld.job(task.task_id)["attempts"] for task in tasks))
            os.kill(first.pid, SIGKILL)
            first.wait()
            with running():
                assert (await good.status()).status == "working"
                await dropped.cancel()
                assert (await dropped.status()).status == "cancelled"
                vendor.ready.set()
                assert (await good.result()).structured_content["output"] == {"of": "fox"}
                assert (await bad.result()).is_error and (await bad.status()).status == "completed"

    polld = Polld(f"http://127.0.0.1:{port}")
    with running() as first:
        polld.call("PUT", "/v1/presets/render", json=preset)
        asyncio.run(talk())
    assert sorted(prompt for prompt, _ in vendor.submits) == ["bad", "dropped", "fox"]
