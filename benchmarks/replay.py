"""How long a recorded run would take on any number of workers.

A wave lasts from a task's submission to an empty cluster until the cluster is empty again. Between waves the driver
works alone, and that time counts in full. A wave's tasks go in their recorded order to the first free worker, after
those that they depend on. It also lasts at least as long as the driver computed during it.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Task(NamedTuple):
    key: str
    submitted: float
    ended: float
    seconds: float
    needs: tuple[str, ...]

    @property
    def kind(self) -> str:
        return self.key.split("-")[0].strip("_")


class Recording(NamedTuple):
    start: float
    stop: float
    tasks: list[Task]
    clocks: NDArray[np.float64]
    """Samples of the time, the driver's processor time, and the scheduler's."""

    def work(self) -> Counter[str]:
        """Seconds, by kind of task."""
        return sum((Counter({task.kind: task.seconds}) for task in self.tasks), Counter())

    def waves(self) -> Iterator[list[Task]]:
        wave, busy_until = [], 0.0
        for task in sorted(self.tasks, key=lambda task: task.submitted):
            if wave and task.submitted > busy_until:
                yield wave
                wave = []
            wave.append(task)
            busy_until = max(busy_until, task.ended)
        yield wave

    def replay(self, workers: int, slowed: Mapping[str, float], *, scheduler: bool = False) -> Counter[str]:
        """Seconds, by the commonest kind of task in each wave. Tasks of some kinds take so many times as long.

        With `scheduler`, its time bounds each wave too, although much of that passes whether or not there are tasks.
        """
        seconds = Counter({"driver alone": self.stop - self.start})
        for wave in self.waves():
            span = wave[0].submitted, max(task.ended for task in wave)
            computed = [
                np.ptp(np.interp(span, self.clocks[:, 0], self.clocks[:, at])) for at in (1, 2)[: 1 + scheduler]
            ]
            seconds["driver alone"] -= span[1] - span[0]
            kind = Counter(task.kind for task in wave).most_common(1)[0][0]
            seconds[kind] += max(_makespan(wave, workers, slowed), *computed)
        return seconds


def _makespan(wave: list[Task], workers: int, slowed: Mapping[str, float]) -> float:
    free, ends = [0.0] * workers, {}
    for task in sorted(wave, key=lambda task: (bool(task.needs), task.ended if task.needs else task.submitted)):
        start = max([heapq.heappop(free), *(ends.get(key, 0.0) for key in task.needs)])
        ends[task.key] = start + task.seconds * slowed.get(task.kind, 1)
        heapq.heappush(free, ends[task.key])
    return max(free)
