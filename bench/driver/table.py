"""What `polld run` costs over a large table, beside the same jobs through the API."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .processes import Broken, process, scratch
from .report import Figure, Figures, Settings, median_of
from .servers import POLLD, Json, Mock, call, start_mock, start_polld

POLLS = 3
INTERVAL = 0.5
LONGEST_RUN = 3600


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float


def job_of(mock: Mock, name: str) -> Json:
    job = mock.typical_job(name, POLLS, INTERVAL)
    del job["webhook"]
    return job


def expect_work(mock: Mock, rows: int) -> None:
    counts = mock.counts()
    if (counts["submits"], counts["downloads"]) != (rows, rows):
        raise Broken(f"{rows} rows led to {counts}")


def run_once(folder: Path) -> Cost:
    flags = ("--rows", "rows.csv", "-o", "out/{{ row.sku }}.txt", "--report", "status.csv")
    env = {name: value for name, value in os.environ.items() if not name.startswith("POLLD_")}
    began = time.monotonic()
    with process("run", POLLD, "run", "job.json", *flags, cwd=folder, env=env) as child:
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - began
    if status:
        raise Broken(f"polld run exited with status {os.waitstatus_to_exitcode(status)}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run_twice(folder: Path, rows: int) -> tuple[Cost, Cost]:
    """The second run has nothing to do."""
    with start_mock() as mock:
        (folder / "job.json").write_text(json.dumps(job_of(mock, "{{ row.sku }}")))
        with (folder / "rows.csv").open("w") as file:
            file.write("sku,title,url\n")
            file.writelines(f"sku-{n:06},Product number {n},https://shop.example/products/{n}\n" for n in range(rows))
        costs = run_once(folder), run_once(folder)
        expect_work(mock, rows)
        if (saved := sum(1 for _ in (folder / "out").iterdir())) != rows:
            raise Broken(f"{rows} rows gave {saved} files")
        return costs


def seconds_through_the_api(rows: int) -> float:
    """From the first registration until the last job has ended. No result is read back."""
    with start_mock() as mock, start_polld() as polld:
        began = time.monotonic()
        polld.register(job_of(mock, f"sku-{n:06}") for n in range(rows))
        mock.wait_for("downloads", rows, seconds=LONGEST_RUN)
        while call("GET", f"{polld.url}/v1/jobs/summary?state=active")["total"]:
            time.sleep(0.05)
        seconds = time.monotonic() - began
        expect_work(mock, rows)
        return seconds


def table(settings: Settings) -> Figures:
    """`polld run` over 100,000 rows, each with a submit, three polls and a file; over 10,000; and a second time."""
    rows = settings.size(100_000, 1000)
    # Nothing is deleted until the end: on ext4, files are made far more slowly just after many others have gone.
    with ExitStack() as folders:
        small, first, second, api_rates = [], [], [], []
        for _ in range(settings.repeat):
            small.append(run_twice(folders.enter_context(scratch()), rows // 10)[0])
            costs = run_twice(folders.enter_context(scratch()), rows)
            first.append(costs[0])
            second.append(costs[1])
            api_rates.append(rows / seconds_through_the_api(rows))
    rates, cpu = [rows / cost.seconds for cost in first], [cost.cpu_seconds for cost in first]
    yield median_of("rate", rates, "rows/s")
    yield median_of("rate of the same jobs through the API", api_rates, "jobs/s")
    yield Figure("share of the API's rate", 100 * median(rates) / median(api_rates), "%", at_least=80)
    yield Figure("peak resident", max(cost.peak_mib for cost in first + second), "MiB", at_most=200)
    yield median_of("CPU a row", [1e6 * seconds / rows for seconds in cpu], "µs")
    growth = median(cpu) / (10 * median(cost.cpu_seconds for cost in small))
    yield Figure("CPU a row, against a tenth of the rows", growth, "times", at_most=1.2)
    yield median_of("second run", [cost.seconds for cost in second], "s")
    shares = [100 * again.seconds / cost.seconds for cost, again in zip(first, second, strict=True)]
    yield median_of("second run, against the first", shares, "%", at_most=10)
