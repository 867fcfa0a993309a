"""Migrating a large database that an earlier release has filled."""

import os
import re
import signal
import time
from pathlib import Path

from .million import MOST_MIB
from .pollers import POLLD_ENGINES
from .processes import LOGS, Broken, peak_resident_mib, wait_until
from .report import Figure, Figures, Settings
from .servers import BATCH, DAY, POLLD, Engine, Json, Mock, Polld, call, start_mock, start_polld, wait_for_server

ENDED_A_BATCH = 20
LONGEST_MIGRATION = 3600
# The step that rewrites each job's spec takes most of the time.
CONVERTED_PLANS = re.compile(r"step\W+plans\W+done\W+(\d+)")


def waiting_job(mock: Mock, name: str) -> Json:
    job = mock.typical_job(name, 1, 1)
    del job["submit"]
    return job | {"remote_id": name, "strategy": {"initial_delay": DAY, "max_wait": None}}


def fill(polld: Polld, mock: Mock, jobs: int) -> list[str]:
    """Returns a waiting job and an ended one of each batch."""
    samples = []
    for start in range(0, jobs, BATCH):
        batch = [waiting_job(mock, f"job{n}") for n in range(start + ENDED_A_BATCH, start + BATCH)]
        batch += [mock.typical_job(f"job{n}", 1, 1) for n in range(start, start + ENDED_A_BATCH)]
        ids = polld.register(batch)
        samples += [ids[0], ids[-1]]
    ended = jobs // BATCH * ENDED_A_BATCH
    wait_until("the short jobs to end", lambda: count_states(polld).get("succeeded") == ended, step=1)
    wait_until("their webhooks", lambda: not polld.has_jobs("delivery=pending"), step=1)
    return samples


def count_states(polld: Polld) -> dict[str, int]:
    return dict(call("GET", f"{polld.url}/v1/jobs/summary")["states"])


def read_job(polld: Polld, job_id: str) -> Json:
    url = f"{polld.url}/v1/jobs/{job_id}"
    job = call("GET", url)
    del job["elapsed"]
    return {"job": job} | {part: call("GET", f"{url}/{part}") for part in ("history", "spec", "deliveries")}


def has_all_of(later: object, earlier: object) -> bool:
    """A later release may add fields."""
    if isinstance(later, dict) and isinstance(earlier, dict):
        return all(has_all_of(later.get(name), value) for name, value in earlier.items())
    if isinstance(later, list) and isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(has_all_of, later, earlier))
    return later == earlier


def migrate_half(polld: Polld, jobs: int) -> float:
    """Kills the migration midway, and returns its peak memory."""
    log = LOGS / "polld.log"
    log.write_text("")
    polld.launch()

    def is_halfway() -> bool:
        text = log.read_text()
        if polld.child.poll() is not None or "is migrated" in text:
            raise Broken("the migration ended before it could be killed")
        return any(int(done) >= jobs // 3 for done in CONVERTED_PLANS.findall(text))

    wait_until("half of the migration", is_halfway, LONGEST_MIGRATION)
    peak = peak_resident_mib(polld.child)
    polld.stop(signal.SIGKILL)
    return peak


def upgrade_on(engine: Engine, earlier: Path, jobs: int) -> Figures:
    with start_mock() as mock, start_polld(engine, binary=earlier) as polld:
        samples = fill(polld, mock, jobs)
        states, shown = count_states(polld), [read_job(polld, job) for job in samples]
        polld.stop(signal.SIGTERM)
        size_before, began = polld.database.size_mib(), time.monotonic()

        polld.binary = POLLD
        first_peak = migrate_half(polld, jobs)
        polld.launch()
        wait_for_server("polld", polld.child, f"{polld.url}/readyz", LONGEST_MIGRATION)
        yield Figure(f"{engine}: migration, with a kill midway", time.monotonic() - began, "s")
        peak = max(first_peak, peak_resident_mib(polld.child))
        yield Figure(f"{engine}: peak resident", peak, "MiB", at_most=MOST_MIB)
        yield Figure(f"{engine}: database before", size_before, "MiB")
        yield Figure(f"{engine}: database after", polld.database.size_mib(), "MiB")

        if (states_after := count_states(polld)) != states:
            raise Broken(f"the jobs were {states}, and are {states_after}")
        for job, before in zip(samples, shown, strict=True):
            if not has_all_of(after := read_job(polld, job), before):
                raise Broken(f"a job was {before}, and is {after}")
        for job in samples[::2]:
            call("POST", f"{polld.url}/v1/jobs/{job}/poll")
        succeeded = states["succeeded"] + len(samples) // 2
        wait_until("the polled jobs to succeed", lambda: count_states(polld)["succeeded"] == succeeded, step=1)


def upgrade(settings: Settings) -> Figures:
    """Migrating a million jobs that POLLD_EARLIER_BIN has stored, with a kill midway."""
    earlier = os.environ.get("POLLD_EARLIER_BIN")
    if not earlier:
        raise Broken("set POLLD_EARLIER_BIN to a build of a release with an earlier storage format")
    for poller in settings.chosen(POLLD_ENGINES):
        yield from upgrade_on(POLLD_ENGINES[poller], Path(earlier).absolute(), settings.size(1_000_000, 100_000))
