"""Timing, memory and table printing, shared by every benchmark."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

IMSHARD = (sys.executable, "-m", "imshard_flows.cli")


@dataclass(frozen=True)
class Finished:
    """A whole process and its children. Memory is the peak resident size, in MB."""

    seconds: float
    own_mb: float
    largest_child_mb: float
    total_mb: float
    output: str

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output.splitlines()]


def run(
    *command: object, env: Mapping[str, str] | None = None, sample: Callable[[psutil.Process], None] = lambda _: None
) -> Finished:
    """Run a command to its end, sampling its memory ten times a second."""
    own = child = total = 0.0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=log, env=env)
        watched = psutil.Process(process.pid)
        ticks = 0
        while process.poll() is None:
            if ticks % 10 == 0:
                with suppress(psutil.Error):
                    sample(watched)
                    sizes = [each.memory_info().rss / 1e6 for each in [watched, *watched.children(recursive=True)]]
                    own, child, total = max(own, sizes[0]), max([child, *sizes[1:]]), max(total, sum(sizes))
            ticks += 1
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} exited with {process.returncode}:\n{log.read()[-3000:]}")
        return Finished(seconds, own, child, total, output.read())


def imshard(*arguments: object, env: Mapping[str, str] | None = None) -> Finished:
    """Run the command line with JSON output."""
    return run(*IMSHARD, *arguments, "--json", env=env)


def timed(work: Callable[[], Any], *, repeats: int = 1) -> tuple[float, Any]:
    """The least wall time of `repeats` calls, in seconds, and the last result."""
    best, result = float("inf"), None
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
    return best, result


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows as a Markdown table, with three significant figures."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    for row in rows:
        print("| " + " | ".join(_cell(row.get(column, "")) for column in columns) + " |")
    print(flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
