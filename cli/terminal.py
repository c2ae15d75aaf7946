"""Tables and progress bars. Results go to standard output, and all else to standard error."""

import datetime
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from diagnostics.text_tables import Table

__all__ = ["Table", "print_blocks", "print_result", "progress_bar"]

_LOG_INTERVAL_SECONDS = 15
_SPEED_WINDOW_SECONDS = 300


def print_blocks(blocks: Sequence[Table | str]) -> None:
    """Print tables and sentences."""
    from rich import box
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as RichTable

    # Markup is off so that brackets in a name are literal. Piped output gets a wide page.
    width = None if sys.stdout.isatty() else 200
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for block in blocks:
        if isinstance(block, str):
            console.print(block, soft_wrap=True)
            continue
        columns = [Column(name, overflow="fold") for name in block.columns]
        table = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in block.rows:
            table.add_row(*row)
        console.print(block.title, style="bold")
        console.print(table, "")


def print_result(
    summary: dict[str, Any], files: Sequence[Path], as_json: bool, blocks: Sequence[Table | str]
) -> None:
    """Print either `summary` as JSON or `blocks`, followed by the paths of the written `files`."""
    if as_json:
        from diagnostics import to_json

        sys.stdout.write(to_json(summary | {"files": [str(path) for path in files]}))
    else:
        print_blocks([*blocks, *(f"Wrote {path}" for path in files)])


@contextmanager
def progress_bar(unit: str = "tasks") -> Iterator[Callable[..., None]]:
    """Yield `update(done, total, score=None)`, which draws a bar on a terminal.

    If standard error is not a terminal, it prints one line every `_LOG_INTERVAL_SECONDS`.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    from rl_simulator.utils.parsing import format_number

    console = Console(stderr=True)
    progress = Progress(
        BarColumn(25),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=_SPEED_WINDOW_SECONDS,
    )
    task_id = progress.add_task("starting", total=None)
    (task,) = progress.tasks
    next_update_time = 0.0

    def update(done: int, total: int, score: float | None = None) -> None:
        nonlocal next_update_time
        if total != task.total or done < task.completed:
            # A new stage. Work that it resumes from does not count towards its speed.
            progress.reset(task_id, total=total, completed=done)
            next_update_time = 0.0 if console.is_terminal else time.monotonic() + interval
        progress.update(task_id, completed=done)
        if time.monotonic() < next_update_time:
            return
        next_update_time = time.monotonic() + interval
        text = f"{done:,}/{total:,} {unit}"
        if task.speed:
            speed = format_number(task.speed, ",.0f" if task.speed > 20 else ".1f")
            remaining = datetime.timedelta(seconds=task.time_remaining or 0)
            text += f", {speed} {unit}/s, {remaining} left"
        if score is not None:
            text += f", recent score {format_number(score, ',.1f')}"
        progress.update(task_id, description=text)
        if not console.is_terminal:
            print(text, file=sys.stderr, flush=True)

    interval = 0.25 if console.is_terminal else _LOG_INTERVAL_SECONDS
    with progress if console.is_terminal else nullcontext():
        yield update
