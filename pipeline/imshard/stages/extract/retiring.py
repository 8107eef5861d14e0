"""Keep the table of retired images in step with a run: add those that leave, and take out those that are back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from imshard.execution.job import Draft, Job, joined
from imshard.execution.scratch import Scratch
from imshard.store import retired
from imshard.store.records import Retired
from imshard.store.retired import RETIRED, read_retired, write_retired
from imshard.store.sorted_tables import Sorted, in_key_order, keys_of, narrowed, read_between, row_count


def retire(job: Job, draft: Draft, leaving: Sequence[Sorted]) -> Draft:
    """`leaving` has their traces, by place. A few join the newest piece."""
    if not leaving:
        return draft
    pieces = list(draft.manifest.retired)
    joining = [pieces.pop()] if pieces and pieces[-1].rows + row_count(leaving) <= retired.PIECE_ROWS else []
    first = joining[0].number if joining else max((piece.number + 1 for piece in pieces), default=0)
    written = joined(job.by_ranges(_write_piece, [leaving], joining, rows=retired.PIECE_ROWS))
    pieces += [piece.replace(number=number) for number, piece in enumerate(reversed(written), first)]
    return draft.with_manifest(retired=tuple(pieces))


def _write_piece(
    scratch: Scratch, low: int, high: int, leaving: Sequence[Sorted], joining: list[Retired]
) -> list[Retired]:
    if not len(rows := in_key_order(read_between(scratch.store, leaving, None, low, high))):
        return []
    rows = pa.concat_tables([rows.select(RETIRED.names), read_retired(scratch.store, joining)])
    return [write_retired(scratch.store, scratch.generation, 0, rows)]


def take_back(job: Job, draft: Draft, back: Sequence[Sorted], numbers: set[int]) -> Draft:
    """`back` has the `id` of each image that is back, by the number of its piece. Those are the `numbers`."""
    touched, back = [piece for piece in draft.manifest.retired if piece.number in numbers], job.merged(back)
    calls = ((piece, narrowed(back, piece.number, piece.number)) for piece in touched)
    rest = dict(zip(touched, job.step(_without, calls, sum(piece.rows for piece in touched)), strict=True))
    return draft.with_manifest(retired=tuple(joined(rest.get(piece, [piece]) for piece in draft.manifest.retired)))


def _without(scratch: Scratch, piece: Retired, back: Sequence[Sorted]) -> list[Retired]:
    ids = keys_of(read_between(scratch.store, back, None, piece.number, piece.number), "id")
    rows = read_retired(scratch.store, [piece])
    rows = rows.filter(~np.isin(rows["id"], ids))
    return [write_retired(scratch.store, scratch.generation, piece.number, rows)] if len(rows) else []
