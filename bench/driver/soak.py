"""Steady load with short retention."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from .pollers import POLLS_A_JOB
from .processes import resident_mib
from .report import Figure, Figures, Settings
from .servers import ENGINES, Mock, Polld, start_mock, start_polld

TICKS_A_SECOND = 10
INTERVALS = 21


@dataclass
class Subject:
    mock: Mock
    polld: Polld
    rates: list[float] = field(default_factory=list)
    resident: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    sampled_at: float = field(default_factory=time.monotonic)
    polls: int = 0

    def sample(self) -> None:
        polls, now = self.mock.counts()["polls"], time.monotonic()
        self.rates.append((polls - self.polls) / (now - self.sampled_at))
        self.polls, self.sampled_at = polls, now
        self.resident.append(resident_mib(self.polld.child))
        self.sizes.append(self.polld.database.size_mib())


def levelling(name: str, samples: Sequence[float]) -> Figures:
    """Compares peaks, since pruning and vacuuming make a saw-tooth. Steady growth from nothing would show as 50%."""
    third = len(samples) // 3
    growth = max(samples[-third:]) / max(samples[third:-third]) - 1
    yield Figure(f"{name}, peak", max(samples), "MiB", samples=samples)
    yield Figure(f"{name}, last third over middle third", 100 * growth, "%", at_most=10)


def soak(settings: Settings) -> Figures:
    """Steady load with short retention, on both databases at once: memory, size and rate over time."""
    jobs_a_tick, retention, interval = settings.size(10, 1), settings.size(20, 1), 0.1 if settings.quick else 1
    ticks_an_interval = max(1, round(settings.soak_seconds * TICKS_A_SECOND / INTERVALS))
    offered = jobs_a_tick * TICKS_A_SECOND * POLLS_A_JOB
    yield Figure("length", INTERVALS * ticks_an_interval / TICKS_A_SECOND, "s")
    yield Figure("offered to each database", offered, "polls/s")
    with ExitStack() as stack:
        nodes = {engine: stack.enter_context(start_polld(engine, "--retention", str(retention))) for engine in ENGINES}
        subjects = {engine: Subject(stack.enter_context(start_mock()), polld) for engine, polld in nodes.items()}
        start, ticks = time.monotonic(), INTERVALS * ticks_an_interval
        for tick in range(1, ticks + 1):
            time.sleep(max(0, start + tick / TICKS_A_SECOND - time.monotonic()))
            for subject in subjects.values():
                subject.polld.register(
                    subject.mock.job(f"{tick}-{n}", POLLS_A_JOB, interval) for n in range(jobs_a_tick)
                )
                if tick % ticks_an_interval == 0:
                    subject.sample()

        for engine, subject in subjects.items():
            # The rate climbs until the first jobs end.
            ramp = 1 + int(POLLS_A_JOB * interval * TICKS_A_SECOND / ticks_an_interval)
            rates = subject.rates[min(ramp, INTERVALS - 1) :]
            furthest = max(abs(rate / offered - 1) for rate in rates)
            yield Figure(f"{engine}: lowest rate", min(rates), "polls/s", samples=rates)
            yield Figure(f"{engine}: rate's furthest from the offered", 100 * furthest, "%", at_most=20)
            yield from levelling(f"{engine}: resident", subject.resident)
            yield from levelling(f"{engine}: database size", subject.sizes)
            subject.mock.wait_for("hooks", ticks * jobs_a_tick)
            yield Figure(f"{engine}: repeated polls and webhooks", subject.mock.counts()["repeats"], at_most=0)
