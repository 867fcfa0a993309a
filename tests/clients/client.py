"""Uses the client that openapi-python-client generates."""

import os
from pathlib import Path

from polld_client import AuthenticatedClient
from polld_client.api.events import list_events
from polld_client.api.groups import get_group, put_group
from polld_client.api.jobs import create_job, get_job, get_part, get_result
from polld_client.api.presets import list_presets
from polld_client.models import (
    GroupRequest,
    HttpRequestSpec,
    Job,
    JobRequest,
    JobRequestVars,
    Problem,
    RetrySpec,
    StrategySpec,
)
from polld_client.types import UNSET, Unset

client = AuthenticatedClient(os.environ["POLLD_URL"], token=os.environ["POLLD_KEY"])
expected = Path(os.environ["EXPECTED"])


def register(strategy: StrategySpec, group: str | Unset = UNSET) -> Job | Problem | None:
    request = JobRequest(
        preset="replicate",
        base_url=os.environ["UPSTREAM_URL"],
        vars_=JobRequestVars.from_dict({"token": "secret"}),
        submit=HttpRequestSpec(json={"input": "Grüße, 世界"}),
        retry=RetrySpec(base_delay_seconds=0.1),
        strategy=strategy,
        group=group,
    )
    return create_job.sync(client=client, body=request)


start = list_events.sync(client=client, after="now").next_cursor
put_group.sync("python", client=client, body=GroupRequest(size=1))
job = register(StrategySpec(initial_interval=0.1), group="python")
assert isinstance(job, Job), job
job = get_job.sync(job.id, client=client, wait=60)
assert job.state == "succeeded", job
assert get_result.sync(job.id, client=client).payload.read() == (expected / "result").read_bytes()

group = get_group.sync("python", client=client, wait=60)
assert group.finished_at, group
assert group.states["succeeded"] == 1, group
ending, last = list_events.sync(client=client, after=start, group="python", type_="job.succeeded,group.ended").items
assert (ending.data.id, last.type_, last.data.size) == (job.id, "group.ended", 1)

# What was not set is still the preset's: its strategy, and its list of fetches.
preset = next(item.job for item in list_presets.sync(client=client).items if item.name == "replicate")
assert job.strategy.max_wait == preset.strategy.max_wait != 600
assert job.strategy.multiplier == preset.strategy.multiplier != 2
assert get_part.sync(job.id, 0, client=client).payload.read() == (expected / "part").read_bytes()

assert register(StrategySpec(max_wait=None)).strategy.max_wait is None

problem = register(StrategySpec(multiplier=0.5))
assert isinstance(problem, Problem), problem
assert (problem.status, problem.code, problem.field) == (422, "invalid_field", "strategy.multiplier")
