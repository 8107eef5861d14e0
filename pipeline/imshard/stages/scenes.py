"""List the objects in new and changed scenes. That means decoding them, so it happens in sandboxes."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from imshard.config import Limits
from imshard.execution.sandbox import Beat, SandboxLost, call_sandboxed
from imshard.images.containers.base import Members
from imshard.images.listing import ListingBuilder, with_value
from imshard.images.sources import list_container
from imshard.stages.job import Job
from imshard.store.rows import TRANSIENT, has_status

_SCENES_A_TASK = 64


def list_scenes(job: Job, stamps: Mapping[str, int]) -> list[Members]:
    scenes = list(stamps.items())
    step = max(1, min(_SCENES_A_TASK, len(scenes) // (2 * job.workers.threads)))
    groups = [scenes[start : start + step] for start in range(0, len(scenes), step)]
    listed: list[list[Members]] = [[] for _ in groups]
    with job.progress("Finding objects", len(scenes)) as advance:
        for position, members in job.workers.stream(
            _segment, ((job.workers.run, each, job.config.limits) for each in groups)
        ):
            listed[position] = members
            advance(len(members))
    return [members for group in listed for members in group]


def _segment(run: str, scenes: Sequence[tuple[str, int]], limits: Limits) -> list[Members]:
    return [_remembered(path, stamp, _guarded(run, path, stamp, limits)) for path, stamp in scenes]


def _guarded(run: str, path: str, stamp: int, limits: Limits) -> Members:
    """A loss must repeat before the file is blamed, since the sandbox may have been killed from outside."""
    listing = ListingBuilder()
    for last in (False, True):
        try:
            members: Members = call_sandboxed(run, limits.stall_seconds, f"{__name__}:list_scene", path, stamp, limits)
            return members
        except SandboxLost as lost:
            if last:
                listing.add(path, 0, 0, "timeout" if lost.stalled else "crashed", f"lost its worker ({lost})")
    return Members(listing.table())


def list_scene(beat: Beat, path: str, stamp: int, limits: Limits) -> Members:
    import imshard.images.containers.scene  # noqa: F401  Loaded before the clock starts.

    beat(range(1))
    return list_container(path, stamp, "never", limits)


def _remembered(path: str, stamp: int, members: Members) -> Members:
    """A scene with no objects, or a bad one, bears its stamp like any other, so that it is not decoded every night."""
    if has_status(members.listing, *TRANSIENT).any():
        return members
    listing: pa.Table = with_value(with_value(members.listing, "container", path), "stamp", stamp)
    return members._replace(listing=listing)
