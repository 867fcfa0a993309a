"""The command line: picks cases, runs them, prints and saves their figures."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime

import psutil

from . import (
    chart,
    feed,
    large_results,
    limits,
    million,
    packages,
    politeness,
    poll_cost,
    shared_polls,
    slow_polls,
    soak,
    speed,
    table,
    upgrade,
)
from .pollers import POLLERS
from .processes import LOGS, ROOT, TARGET, Broken
from .report import Figure, Figures, Settings, save_result
from .servers import POLLD

CASES: dict[str, Callable[[Settings], Figures]] = {
    "typical": speed.typical,
    "churn": speed.churn,
    "punctual": speed.punctual,
    "slow-polls": slow_polls.slow_polls,
    "register": speed.register,
    "poll-cost": poll_cost.poll_cost,
    "million": million.million,
    "million-postgres": million.million_postgres,
    "learned-rate": politeness.learned_rate,
    "set-rate": politeness.set_rate,
    "batch": politeness.batch,
    "crowd": politeness.crowd,
    "hanging-receiver": politeness.hanging_receiver,
    "shared-polls": shared_polls.shared_polls,
    "overdue-restart": limits.overdue_restart,
    "large-part": limits.large_part,
    "huge-part": large_results.huge_part,
    "large-replies": limits.large_replies,
    "feed-latency": feed.latency,
    "feed-streams": feed.streams,
    "feed-tail": feed.tail,
    "table": table.table,
    "packages": packages.packages,
    "soak": soak.soak,
    "upgrade": upgrade.upgrade,
}
GROUPS = {
    "politeness": ["learned-rate", "set-rate", "batch", "crowd", "hanging-receiver"],
    "limits": ["overdue-restart", "large-part", "large-replies"],
    "feed": ["feed-latency", "feed-streams", "feed-tail"],
    "all": [name for name in CASES if name != "upgrade"],
}
DEFAULT = [name for name in GROUPS["all"] if name not in ("million-postgres", "huge-part", "shared-polls", "soak")]


def parse_arguments() -> tuple[list[str], Settings]:
    listing = {name: case.__doc__ for name, case in CASES.items()}
    listing |= {name: ", ".join(GROUPS[name]) for name in ("politeness", "limits", "feed")}
    listing |= {"all": "Every case but upgrade.", "chart": "Draws docs/performance.svg from the saved typical figures."}
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures POLLD_BIN (target/release/polld). Exits 1 if a target is missed, 2 if a case breaks.",
        epilog="cases:\n" + "\n".join(f"  {name:<18}{text}" for name, text in listing.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    left_out = ", ".join(name for name in CASES if name not in DEFAULT)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: every case but {left_out}")
    parser.add_argument(
        "--pollers",
        default=",".join(POLLERS),
        metavar="NAME,...",
        help="which to run in typical, churn, punctual, slow-polls, poll-cost and upgrade (%(default)s)",
    )
    parser.add_argument("--repeat", type=int, metavar="N", help="runs behind each median (3)")
    parser.add_argument("--seconds", type=int, metavar="S", help="length of the soak (600)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness; a miss is no failure")
    args = parser.parse_intermixed_args()
    for name in args.cases:
        if name not in listing:
            parser.error(f"no case is named {name!r}: choose from {', '.join(listing)}")
    pollers = []
    for name in args.pollers.lower().replace(",", " ").split():
        if name not in POLLERS:
            parser.error(f"no poller is named {name!r}: choose from {', '.join(POLLERS)}")
        pollers.append(POLLERS[name])
    for flag in ("repeat", "seconds"):
        if vars(args)[flag] is not None and vars(args)[flag] < 1:
            parser.error(f"--{flag} must be at least 1")
    names = [member for name in args.cases or DEFAULT for member in GROUPS.get(name, [name])]
    repeat, seconds = (1, 6) if args.quick else (3, 600)
    return list(dict.fromkeys(names)), Settings(args.repeat or repeat, args.seconds or seconds, args.quick, pollers)


def run_case(name: str, settings: Settings) -> list[Figure]:
    print(f"{name}: {CASES[name].__doc__}", flush=True)
    os.sync()  # So that no case pays for the writes of the one before.
    figures, start = [], time.monotonic()
    for figure in CASES[name](settings):
        print(figure, flush=True)
        figures.append(figure)
    seconds = round(time.monotonic() - start)
    conditions = {
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": seconds,
        "binary": str(POLLD),
        "cores": len(os.sched_getaffinity(0)),
    }
    save_result(settings.results, name, conditions, figures)
    print(f"  ({seconds} s)\n", flush=True)
    return figures


def main() -> int:
    names, settings = parse_arguments()
    # Unwinds as Ctrl-C does, which stops the children and deletes their databases.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if names != ["chart"]:
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir()
    missed, broken = [], []
    for name in names:
        try:
            if name == "chart":
                picture = (TARGET if settings.quick else ROOT / "docs") / "performance.svg"
                chart.draw(settings.results, picture)
                print(f"Drew {picture}")
            else:
                missed += [f"{name}: {figure.name}" for figure in run_case(name, settings) if figure.passed is False]
        except (Broken, OSError, subprocess.SubprocessError, psutil.Error) as error:
            print(f"  BROKEN: {error}\n", flush=True)
            broken.append(name)
    for miss in missed:
        print(f"Missed: {miss}")
    if broken:
        print(f"Broken: {', '.join(broken)}. The programs' output is in {LOGS}")
        return 2
    print(f"Figures are in {settings.results}")
    return 1 if missed and not settings.quick else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
