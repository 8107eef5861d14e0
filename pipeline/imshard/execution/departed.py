"""The images that a run has taken out of their places."""

import numpy as np
import pyarrow as pa

from imshard.execution.job import Draft, Job, joined
from imshard.execution.scratch import Scratch
from imshard.store.pages import Rewritten, rewritten
from imshard.store.rows import content_keys, gather_rows
from imshard.store.sorted_tables import Sorted


def departed(job: Job, draft: Draft) -> list[Sorted]:
    """By place, with the `content` of each. A merged segment's images have left theirs too."""
    stretches = [each for each in rewritten(draft.base.pages, draft.manifest.pages) if each.before]
    return joined(job.step(_departed, zip(stretches), sum(each.rows for each in stretches)))


def _departed(scratch: Scratch, stretch: Rewritten) -> list[Sorted]:
    before, after = stretch.segments(scratch.store)
    rows = gather_rows(scratch.store, before, ["digest"])
    gone = rows.filter(~np.isin(rows["place"], gather_rows(scratch.store, after if before else [], [])["place"]))
    return scratch.keep(pa.table({"key": gone["place"], "content": content_keys(gone)}))
