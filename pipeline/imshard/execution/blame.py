"""The one policy for a lost sandbox: find the items to blame, set them aside, and do the rest."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from imshard.errors import RunError
from imshard.execution.sandbox import SandboxLost, call_sandboxed

Result = TypeVar("Result")

_UNEXPLAINED_LOSSES = 6
"""A sandbox may be killed from outside. This many times in one task, it is short of memory or of time."""


def setting_aside(attempt: Callable[[Mapping[int, SandboxLost]], Result], alone: Callable[[int], object]) -> Result:
    """Call `attempt` with the positions to leave out, until it returns. `alone` tries the item at one position."""
    guilty: dict[int, SandboxLost] = {}
    unexplained = 0
    while True:
        try:
            return attempt(guilty)
        except SandboxLost as lost:
            suspects = (position for position in lost.suspects or () if position not in guilty)
            found = {position: loss for position in suspects if (loss := _guilt(alone, position))}
            guilty |= found
            unexplained += not found
            if unexplained == _UNEXPLAINED_LOSSES:
                raise RunError(
                    f"A worker was lost {unexplained} times ({lost}) and no file is to blame. "
                    "It may lack memory; try fewer --workers, or raise limits.stall_seconds."
                ) from None


def map_sandboxed(run: str, stall_seconds: float, function: str, count: int, *arguments: Any) -> list[Any]:
    """A result for each of `count` items, or the SandboxLost that it causes.

    `function(beat, positions, *arguments)` gives a list, and beats with the positions that it has in hand.
    """

    def call(positions: list[int]) -> list[Any]:
        return list(call_sandboxed(run, stall_seconds, function, positions, *arguments)) if positions else []

    def attempt(guilty: Mapping[int, SandboxLost]) -> list[Any]:
        results = iter(call([position for position in range(count) if position not in guilty]))
        return [guilty[position] if position in guilty else next(results) for position in range(count)]

    return setting_aside(attempt, lambda position: call([position]))


def _guilt(alone: Callable[[int], object], position: int) -> SandboxLost | None:
    """A crash must repeat before it counts, since the sandbox may have been killed from outside."""
    for last in (False, True):
        try:
            alone(position)
            break
        except SandboxLost as lost:
            if lost.suspects is None:
                break
            if lost.stalled or last:
                return lost
    return None
