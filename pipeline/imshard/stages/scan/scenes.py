"""List the objects in new and changed scenes. That means decoding them, so it happens in sandboxes."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from imshard.config import Limits
from imshard.execution.blame import map_sandboxed
from imshard.execution.job import Job, joined
from imshard.execution.sandbox import Beat, SandboxLost
from imshard.sources.containers import container_class
from imshard.sources.listing import with_value
from imshard.sources.roots import failed_container, list_container
from imshard.sources.stretches import Listed
from imshard.store.rows import TRANSIENT, has_status

_SCENES_A_TASK = 64


def list_scenes(job: Job, stamps: Mapping[str, int]) -> list[Listed]:
    scenes = list(stamps.items())
    step = max(1, min(_SCENES_A_TASK, len(scenes) // (2 * job.workers.threads)))
    groups = [scenes[start : start + step] for start in range(0, len(scenes), step)]
    calls = ((job.workers.run, group, job.config.limits) for group in groups)
    return joined(job.map("Finding objects", list(map(len, groups)), _segment, calls))


def _segment(run: str, scenes: Sequence[tuple[str, int]], limits: Limits) -> list[Listed]:
    listed = map_sandboxed(run, limits.stall_seconds, f"{__name__}:list_objects", len(scenes), scenes, limits)
    return [
        _remembered(path, stamp, failed_container(path, each.blaming()) if isinstance(each, SandboxLost) else each)
        for (path, stamp), each in zip(scenes, listed, strict=True)
    ]


def list_objects(beat: Beat, positions: list[int], scenes: Sequence[tuple[str, int]], limits: Limits) -> list[Listed]:
    container_class(scenes[0][0])  # Loaded before the clock starts.
    listed: list[Listed] = []
    for position in positions:
        beat(in_hand := range(position, position + 1), reading=True)
        listed += list_container(*scenes[position], "never", limits, opened=partial(beat, in_hand))
    return listed


def _remembered(path: str, stamp: int, members: Listed) -> Listed:
    """A scene with no objects, or a bad one, bears its stamp like any other, so that it is not decoded every night."""
    if has_status(members.listing, *TRANSIENT).any():
        return members
    listing: pa.Table = with_value(with_value(members.listing, "container", path), "stamp", stamp)
    return members._replace(listing=listing)
