"""Time qdiag and an alternative on the same cores. docs/speed.md describes the jobs.

Run it on an idle machine. Each result is stored as it finishes, and replaces that of the same job
and game. `python docs/generate_tables.py` then updates the manual.
"""

import argparse
import json
import platform
import re
import shlex
import tempfile
from pathlib import Path

import torch
from commands import REPOSITORY
from jobs import BASELINE_JOBS, JOBS, Record

import qdiag

GAMES = ["BankHeist", "Freeway", "Pong"]


def describe_hardware() -> str:
    """Return the core count, the CPU model and its support for bfloat16."""
    path = Path("/proc/cpuinfo")
    cpu_info = path.read_text(encoding="utf-8") if path.exists() else ""
    model = re.search(r"model name\s*: (.*)", cpu_info)
    description = f"{qdiag.get_core_count()} cores, {model[1] if model else platform.processor()}"
    if cpu_info:
        description += " with bfloat16" if "bf16" in cpu_info else " without bfloat16"
    return description


def store_record(record: Record, path: Path) -> None:
    """Add `record` to the JSON file at `path`, in place of any of the same job and game."""
    stored = json.loads(path.read_text(encoding="utf-8"))["rows"] if path.exists() else []
    records = {(entry["job"], entry["game"]): entry for entry in (*stored, record)}
    document = {
        "method": "python benchmarks/run.py JOB; see docs/speed.md.",
        "rows": [records[key] for key in sorted(records)],
    }
    qdiag.write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def parse_options() -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="+", choices=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    add("--game", action="append", dest="games", help=f"repeatable; default: {', '.join(GAMES)}")
    add("--baseline", type=lambda text: Path(text).resolve(), help="an earlier checkout of qdiag")
    add("--baseline-name", help="its revision, for the table; default: the directory's name")
    add("--precision", type=float, default=0.012, help="substitution's target half-width")
    add("--steps", type=int, default=16_000, help="qdiag's training steps")
    add("--peer-seconds", type=float, default=4, help="duration of each timing of a peer")
    add("--diag-arguments", type=shlex.split, default=[], help="appended to each diag command")
    add("--out", type=Path, default=REPOSITORY / "results/measurements/speed.json")
    options = parser.parse_args()
    if baseline_jobs := [job for job in options.jobs if job in BASELINE_JOBS]:
        if not (options.baseline and (options.baseline / "cli").is_dir()):
            parser.error(f"{baseline_jobs[0]} needs --baseline, a checkout of qdiag")
        options.baseline_name = options.baseline_name or options.baseline.name
    return options


def main() -> None:
    """Run each requested job in each requested game."""
    options = parse_options()
    for job in options.jobs:
        for game in options.games or GAMES:
            with tempfile.TemporaryDirectory() as directory:
                record = {"job": job, "game": game} | JOBS[job](game, options, Path(directory))
            record |= {"hardware": describe_hardware(), "torch": torch.__version__}
            store_record(record, options.out)
            print(json.dumps(record, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
