"""Does the task on stdin with the Python package, and prints what it cost."""

import json
import sys
import time
from pathlib import Path

import polld


def memory_mib(name: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) / 1024


task = json.load(sys.stdin)
start = time.monotonic()
with polld.Client(task["url"], "") if "url" in task else polld.local() as client:
    if task["task"] == "start":
        client.summary()
        print(time.monotonic() - start)
    elif task["task"] == "many":
        ended = sum(job.state == "succeeded" for job in client.as_completed(client.submit_many(task["jobs"])))
        assert ended == len(task["jobs"])
        print(time.monotonic() - start)
    else:
        [part] = client.wait_for_job(task["id"]).raise_for_status().parts
        before = memory_mib("VmRSS")
        assert part.save("part").stat().st_size == task["size"]
        print(memory_mib("VmHWM") - before)
