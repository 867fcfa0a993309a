"""`--storage-url` on SeaweedFS's S3, which checks signatures and ranges, under two nodes on Postgres."""

import hashlib
import json
import random
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from harness import BINARY, PATIENCE, ending, eventually, free_port, http, running_polld, serving

KEYS = {"AWS_ACCESS_KEY_ID": "ACCESSKEY", "AWS_SECRET_ACCESS_KEY": "SECRETKEY"}
STORAGE = "--storage-url=s3://results/polld"
FILE = random.Random(1).randbytes(30 << 20)
HALF = len(FILE) // 2


class Seaweed:
    def __init__(self, folder):
        self.folder, self.stack = folder, ExitStack()
        self.ports = {
            f"{role}.port{kind}": free_port() for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        self.variables = KEYS | {"AWS_ENDPOINT": f"http://127.0.0.1:{self.ports['s3.port']}"}
        config = Config(proxies={}, retries={"max_attempts": 0}, read_timeout=5)
        self.s3 = boto3.Session(*KEYS.values(), region_name="us-east-1").client(
            "s3", endpoint_url=self.variables["AWS_ENDPOINT"], config=config
        )

    def start(self):
        loopback = "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"
        small = "-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.preStopSeconds=0"
        ports = [f"-{name}={port}" for name, port in self.ports.items()]
        command = "weed", "server", "-dir=.", *loopback, *small, *ports
        self.stack.enter_context(serving(self.folder, self.ports["s3.port"], *command, **KEYS))
        eventually(self.takes_writes)

    def takes_writes(self):
        try:
            if not self.s3.list_buckets()["Buckets"]:
                self.s3.create_bucket(Bucket="results")
            return self.s3.put_object(Bucket="results", Key="foreign", Body=b"kept")
        except (BotoCoreError, ClientError):
            return None

    def stop(self):
        self.stack.close()

    def sizes(self):
        objects = self.s3.list_objects_v2(Bucket="results", Prefix="polld/").get("Contents", [])
        return [item["Size"] for item in objects if not item["Key"].endswith("/marker")]


@pytest.fixture
def seaweed(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    with server.stack:
        server.start()
        yield server


@pytest.fixture
def nodes(seaweed, postgres, tmp_path):
    with ExitStack() as stack:
        yield [stack.enter_context(running_polld(tmp_path, STORAGE, *postgres, **seaweed.variables)) for _ in range(2)]


@pytest.fixture
def vendor():
    """Its file stops half way until `go_on` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/job":
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"status": "done"}')
                return
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            server.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(FILE) - start))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(FILE) - 1}/{len(FILE)}")
            self.end_headers()
            self.wfile.write(FILE[start:HALF])
            server.go_on.wait(PATIENCE)
            self.wfile.write(FILE[max(start, HALF) :])

        def do_POST(self):
            server.posted = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.go_on = [], threading.Event()
        url = f"http://127.0.0.1:{server.server_port}"
        fetch = [{"name": "file", "request": {"url": "file", "timeout": PATIENCE}}]
        server.job = {"base_url": url, "poll": {"url": "job"}, "fetch": fetch}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def test_a_part_and_a_file_of_many_objects_are_shared_by_the_nodes_and_deleted(seaweed, nodes, vendor):
    vendor.go_on.set()
    upload = nodes[1].upload("in.bin", FILE[: 5 << 20], "application/octet-stream")
    job = nodes[0].run(**vendor.job, files={"input": upload}, submit={"url": "start", "file": "input"})
    assert ending(job) == "succeeded"
    assert vendor.posted == FILE[: 5 << 20]
    assert job["parts"][0]["sha256"] == hashlib.sha256(FILE).hexdigest()
    assert len(seaweed.sizes()) >= 6
    assert sum(seaweed.sizes()) > len(FILE) + (5 << 20)
    for node in nodes:
        assert node.parts(job) == [FILE]
        piece = node.call("GET", job["parts"][0]["url"], headers={"Range": "bytes=7000001-19000000"})
        assert piece.content == FILE[7_000_001:19_000_001]

    nodes[1].call("DELETE", f"/v1/jobs/{job['id']}")
    nodes[0].call("DELETE", f"/v1/files/{upload}")
    eventually(lambda: not seaweed.sizes())
    assert seaweed.s3.get_object(Bucket="results", Key="foreign")["Body"].read() == b"kept"


def test_a_download_waits_for_a_store_that_stops_and_then_goes_on(seaweed, nodes, vendor):
    job_id = nodes[0].add(**vendor.job, retry={"max_retries": 0})
    eventually(lambda: nodes[1].job(job_id).get("downloading", {}).get("bytes", 0) > HALF - (1 << 20))
    seaweed.stop()
    vendor.go_on.set()
    assert "storage" in eventually(lambda: nodes[1].job(job_id).get("retrying"))["reason"]
    assert http.get(f"{nodes[0].url}/readyz").ok

    seaweed.start()
    job = nodes[1].wait(job_id)
    assert ending(job) == "succeeded"
    assert nodes[0].parts(job) == [FILE]
    assert min(vendor.starts[1:]) > HALF - (1 << 20)


def test_a_node_does_not_start_on_wrong_keys_or_another_prefix(seaweed, nodes, postgres):
    def refusal(storage, **changed):
        command = BINARY, "serve", "--listen=127.0.0.1:0", storage, *postgres
        ran = subprocess.run(
            command, env=seaweed.variables | changed, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        assert ran.returncode
        return ran.stderr

    assert "403" in refusal(STORAGE, AWS_SECRET_ACCESS_KEY="WRONG")
    assert "is not the storage that this database uses" in refusal(f"{STORAGE}-other")


def run_command(folder, seaweed, *words, **changed):
    variables = seaweed.variables | changed
    return subprocess.run(
        (BINARY, *words), cwd=folder, env=variables, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def test_jobs_download_fills_a_bucket_once(seaweed, vendor, tmp_path):
    vendor.go_on.set()
    with running_polld(tmp_path) as node:
        job = node.run(**vendor.job)
        command = "jobs", "download", job["id"], "--url", node.url, "-o", "s3://results/my exports #1/"
        assert "saved 2 files" in run_command(tmp_path, seaweed, *command).stderr
        assert "skipped 2" in run_command(tmp_path, seaweed, *command).stderr
    saved = seaweed.s3.get_object(Bucket="results", Key=f"my exports #1/{job['id']}/{job['parts'][0]['filename']}")
    assert saved["Body"].read() == FILE
    assert saved["ETag"].endswith('-4"'), "it went up in four pieces"
    assert seaweed.s3.list_objects_v2(Bucket="results", Prefix="my exports")["KeyCount"] == 2
    assert not (tmp_path / "s3:").exists()


def test_run_names_objects_by_a_template_and_sends_nothing_on_wrong_keys(seaweed, vendor, tmp_path):
    submit = {"url": "start", "json": {"sku": "{{ row.sku }}"}}
    job = {"base_url": vendor.job["base_url"], "submit": submit, "poll": {"url": "job"}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    (tmp_path / "rows.csv").write_text("sku\nsavon é 5%\n", encoding="utf-8")
    output = "-o", "s3://results/pages/{{ row.sku }}.json"
    command = "run", "job.json", "--rows", "rows.csv", "--report", "report.csv", *output
    refused = run_command(tmp_path, seaweed, *command, AWS_SECRET_ACCESS_KEY="WRONG")
    assert (refused.returncode, hasattr(vendor, "posted")) == (2, False)
    assert "403" in refused.stderr

    assert "saved 1 file" in run_command(tmp_path, seaweed, *command).stderr
    assert "skipped 1" in run_command(tmp_path, seaweed, *command).stderr
    saved = seaweed.s3.get_object(Bucket="results", Key="pages/savon é 5%.json")
    assert json.load(saved["Body"]) == {"status": "done"}
    assert "s3://results/pages/savon é 5%.json" in (tmp_path / "report.csv").read_text(encoding="utf-8")
