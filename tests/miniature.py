"""Shrink every size at which work is cut up, so that a dozen files take the paths of a hundred million."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_ROWS = {
    "execution.job.DRIVER_ROWS": 4,
    "execution.job.TASK_ROWS": 16,
    "execution.growing_lookups._LEAST_LEVEL": 2,
    "snapshot.state.ROWS_A_PART": 4,
    "sources.stretches.STRETCH_ROWS": 3,
    "stages.index._LEAST_TIER": 2,
    "stages.index.building.CELL_ROWS": 12,
    "stages.link.asking._QUESTIONS_A_TASK": 16,
    "store.retired.PIECE_ROWS": 3,
    "store.sorted_tables.BATCH_BYTES": 64,
    "store.sorted_tables._TEXT_BATCH_BYTES": 256,
}
_COUNTS = {
    "execution.job.FAN_IN": 6,
    "execution.job._FEW_PAGES": 1,
    "execution.job._FEW_SEGMENTS": 2,
    "search.browsing._KEPT_PARTS": 1,
    "store.records.PAGE_SEGMENTS": 2,
}


@contextmanager
def miniature(scale=1):
    """For runs on a local cluster, whose tasks are threads. Sizes in rows are `scale` times the least."""
    with ExitStack() as patches:
        for name, value in ({name: scale * rows for name, rows in _ROWS.items()} | _COUNTS).items():
            patches.enter_context(patch(f"imshard.{name}", value))
        yield
