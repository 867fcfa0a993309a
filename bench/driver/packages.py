"""The Python and TypeScript packages, each in a process of its own, as a user's script."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from .processes import MIB, ROOT, Broken, scratch
from .report import Figure, Figures, Settings, median_of
from .servers import POLLD, Json, call, start_mock, start_polld

Command = list[str | Path]


@contextmanager
def scripts() -> Iterator[dict[str, Command]]:
    """The command that runs each language's script."""
    with scratch() as folder:
        subprocess.run([ROOT / "sdk/typescript/pack", folder, POLLD], check=True, stdout=subprocess.DEVNULL)
        install: Command = ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", "--silent"]
        subprocess.run([*install, *folder.glob("*.tgz")], check=True)
        node_script = shutil.copy(ROOT / "bench/scripts/package_user.mjs", folder)
        yield {"Python": [sys.executable, ROOT / "bench/scripts/package_user.py"], "TypeScript": ["node", node_script]}


def measure(command: Command, task: Json) -> float:
    variables = os.environ | {"POLLD_BIN": str(POLLD), "PYTHONPATH": str(ROOT / "sdk/python")}
    with scratch() as folder:
        run = subprocess.run(
            command, input=json.dumps(task), cwd=folder, env=variables, capture_output=True, text=True, check=False
        )
    if run.returncode:
        raise Broken(run.stderr.strip())
    return float(run.stdout)


def seconds_for_jobs(command: Command | None, count: int) -> float:
    """With no command, by the bare API: batches with no idempotency keys, and then the feed."""
    with start_mock() as mock, start_polld() as polld:
        jobs = [{"poll": {"url": f"{mock.url}/jobs/job{n}?polls=1"}} for n in range(count)]
        if command:
            return measure(command, {"task": "many", "url": polld.url, "jobs": jobs})
        start, after = time.monotonic(), ""
        running = set(polld.register(jobs))
        while running:
            page = call("GET", f"{polld.url}/v1/events?limit=1000&wait=60{after}")
            if not page["items"]:
                raise Broken(f"{len(running)} jobs have not ended")
            running -= {event["data"]["id"] for event in page["items"]}
            after = f"&after={page['next_cursor']}"
        return time.monotonic() - start


def packages(settings: Settings) -> Figures:
    """The packages: the start of local(), 10,000 jobs against the bare API, and saving 1 GiB. It needs npm."""
    count, part_mib, turns = settings.size(10_000, 1000), settings.size(1024, 100), range(settings.repeat)
    with scripts() as commands:
        for name, command in commands.items():
            starts = [measure(command, {"task": "start"}) for _ in turns]
            yield median_of(f"{name}: local() on a new database, to its first reply", starts, "s", at_most=0.5)

        ways: dict[str, Command | None] = {"bare API": None, **commands}
        runs = [{name: seconds_for_jobs(command, count) for name, command in ways.items()} for _ in turns]
        for name in ways:
            yield median_of(f"{name}: {count:,} jobs", [run[name] for run in runs], "s")
        for name in commands:
            ratio = median(run[name] for run in runs) / median(run["bare API"] for run in runs)
            yield Figure(f"{name}: that, against the bare API", ratio, "times", at_most=1.5)

        with start_mock() as mock, start_polld() as polld:
            fetch = [{"name": "file", "request": {"url": f"{mock.url}/large/{part_mib}"}}]
            [job_id] = polld.register([mock.job("job") | {"fetch": fetch}])
            for name, command in commands.items():
                rise = measure(command, {"task": "save", "url": polld.url, "id": job_id, "size": part_mib * MIB})
                yield Figure(f"{name}: rise in resident memory, saving {part_mib:,} MiB", rise, "MiB", at_most=50)
