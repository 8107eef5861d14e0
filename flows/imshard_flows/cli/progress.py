"""Progress on standard error: bars on a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from imshard.execution.progress import Advance

_LOG_SECONDS = 30


@contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Advance]:
    start, done = time.monotonic(), 0
    logged = start

    def describe() -> str:
        rate = done / max(time.monotonic() - start, 1e-3)
        if not total:
            return f"{done:,} files" if done else ""
        left = f", {_duration((total - done) / rate)} left" if 0 < done < total else ""
        return f"{done:,} of {total:,}, {rate:,.0f} a second{left}"

    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = ("{task.description:<22}", BarColumn(24), TimeElapsedColumn(), "{task.fields[detail]}")
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bars:
            bar = bars.add_task(label, total=total, detail="")

            def draw(count: int) -> None:
                nonlocal done
                done += count
                bars.update(bar, completed=done, detail=describe())

            yield draw
            bars.update(bar, total=done or 1, completed=done or 1)
        return

    def log(count: int) -> None:
        nonlocal done, logged
        done += count
        if time.monotonic() - logged > _LOG_SECONDS or done == total:
            logged = time.monotonic()
            sys.stderr.write(f"{label}: {describe()}\n")

    yield log


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
