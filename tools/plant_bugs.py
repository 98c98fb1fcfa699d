"""Check that the simulation notices bugs, by planting them one at a time.

    python tools/plant_bugs.py

Run it from the repository's root. Each bug goes into a copy of one file, which Go compiles in place of the original.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Bug(NamedTuple):
    description: str
    path: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "a result that comes twice is committed twice",
        "coordinator/internal/dispatch/steps.go",
        " || result.Number != r.inFlight[0].number",
        "",
    ),
    Bug(
        "a sequence that is cancelled during a step keeps its pages",
        "coordinator/internal/sched/sched.go",
        "if q.isFinished && !q.InFlight() {\n\t\ts.release(q)",
        "if q.isFinished && !q.InFlight() {\n\t\ts.removeRunning(q)",
    ),
    Bug(
        "the rank that waits is blamed for a lost frame",
        "coordinator/internal/stall/judge.go",
        "g.lost(waiting.WaitingFor, ",
        "g.lost(waiter, ",
    ),
    Bug(
        "a standby takes a lease that has not yet expired",
        "coordinator/internal/lease/elector.go",
        "e.seen.IsReleased || waited >= expiry",
        "e.seen.IsReleased || waited >= expiry/2",
    ),
]


def first_violation(bug: Bug, scratch: Path) -> str | None:
    """Return the first broken rule that the simulation reports with this bug, or None if it reports none."""
    original = Path(bug.path).resolve()
    source = original.read_text()
    if source.count(bug.right) != 1:
        sys.exit(f"{bug.path} no longer has {bug.right!r} exactly once: update the bug in this script")
    planted = scratch / original.name
    planted.write_text(source.replace(bug.right, bug.wrong))
    overlay = scratch / "overlay.json"
    overlay.write_text(json.dumps({"Replace": {str(original): str(planted)}}))
    command = ["go", "test", f"-overlay={overlay}", "./coordinator/internal/control", "-run=Fault", "-faults=10000"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode == 0:
        return None
    violation = re.search(r"-(seed \d+), \{.*?\}: (.*)", run.stdout)
    if violation is None:
        sys.exit(f"the test failed without naming a broken rule:\n{run.stdout}{run.stderr}")
    return f"{violation[1]}: {violation[2]}"


def main() -> None:
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for bug in BUGS:
            violation = first_violation(bug, Path(scratch))
            print(f"{bug.description}\n    {violation or 'NOT NOTICED'}", flush=True)
            if violation is None:
                missed += 1
    if missed:
        sys.exit(f"the simulation missed {missed} of {len(BUGS)} bugs")


if __name__ == "__main__":
    main()
