"""Run a driver in its own process against a scheduler and workers in theirs, and record what each of them did."""

import json
import os
import runpy
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from benchmarks.measure import run
from benchmarks.replay import Recording, Task

if TYPE_CHECKING:
    from distributed import Client

READ: Counter[str] = Counter()
"""The bytes that this process has read from stores, by the last part of each file's name."""


@dataclass(frozen=True)
class Watched:
    summary: dict[str, Any]
    seconds: float
    driver_mb: float
    worker_mb: float
    """The most that one worker and its sandboxes held together."""
    read: Counter[str]
    recording: Recording


def count_reads() -> None:
    """Count whatever an object store would have to send: whole files, ranges, and the blocks of large arrays."""
    from imshard.store.files import Store
    from imshard.store.large_arrays import LargeArray

    def counting(owner: type, name: str, measure: Callable[..., tuple[str, int]]) -> None:
        def counted(*arguments: Any) -> Any:
            file, size = measure(*arguments)
            READ[file.removesuffix(".zarr/c.0.0").removesuffix(".zarr/c.0").rpartition("/")[2]] += size
            return method(*arguments)

        method = getattr(owner, name)
        setattr(owner, name, counted)

    for name in ("read", "verify", "_map"):
        counting(Store, name, lambda _, file: (file.name, file.size))
    counting(Store, "read_range", lambda _, name, start, stop: (name, stop - start))
    counting(LargeArray, "_failing", lambda array, blocks: (array._file.name, len(blocks) * array._block_bytes))


def _taken_reads() -> Counter[str]:
    taken = READ.copy()
    READ.clear()
    return taken


def peak_mb(process: int | str = "self") -> float:
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def watching(client: "Client") -> Iterator[Callable[..., Watched]]:
    """Gives a function that runs a module, which prints a summary as JSON, with `--scheduler` added."""
    from distributed import SchedulerPlugin

    scheduler, submitted, tasks = client.cluster.scheduler, {}, []

    class Log(SchedulerPlugin):
        def transition(self, key: str, start: str, finish: str, *_: Any, **facts: Any) -> None:
            submitted.setdefault(key, time.time())
            if (start, finish) == ("processing", "memory"):
                seconds = sum(each["stop"] - each["start"] for each in facts["startstops"])
                needs = tuple(each.key for each in scheduler.tasks[key].dependencies)
                tasks.append(Task(key, submitted[key], time.time(), seconds, needs))

    scheduler.add_plugin(Log(), name="log")
    client.run(count_reads)
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    scheduling = client.run_on_scheduler(lambda: time.pthread_getcpuclockid(threading.get_ident()))

    def drive(module: str, *words: object, env: Mapping[str, str] | None = None) -> Watched:
        tasks.clear()
        clocks, largest = [], [0]

        def sample(driver: psutil.Process) -> None:
            clocks.append((time.time(), sum(driver.cpu_times()[:2]), time.clock_gettime(scheduling)))
            for worker in workers:
                with suppress(psutil.Error):
                    largest.append(sum(each.memory_info().rss for each in (worker, *worker.children())))

        start = time.time()
        command = (sys.executable, "-m", __spec__.name, module, *words, "--scheduler", scheduler.address)
        done = run(*command, env=env, sample=sample)
        *_, summary, driver = done.records()
        read = sum(client.run(_taken_reads).values(), Counter(driver["read"]))
        recording = Recording(start, start + done.seconds, list(tasks), np.array(clocks))
        return Watched(summary, done.seconds, driver["MB"], max(largest) / 1e6, read, recording)

    yield drive


def _report_and_exit(status: int, leave: Callable[[int], None] = os._exit) -> None:
    print(json.dumps({"MB": peak_mb(), "read": READ}), flush=True)
    leave(status)


if __name__ == "__main__":
    count_reads()
    os._exit, sys.argv = _report_and_exit, sys.argv[1:]  # The command line ends by it.
    runpy.run_module(sys.argv[0], run_name="__main__")
    _report_and_exit(0)
