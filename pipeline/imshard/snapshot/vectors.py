"""A stored array of every image, as a Dask array."""

import dask.array as da
from dask import delayed

from imshard.snapshot.state import State
from imshard.store.pages import segments_of
from imshard.store.selection import every_block

_ROWS_A_CHUNK = 1 << 16


def lazy_rows(state: State, name: str) -> da.Array:
    """(images, width) float32, in the order of `images()`."""
    state.require_part(name)
    blocks = every_block(state.store, segments_of(state.store, state.pages), [name], _ROWS_A_CHUNK)
    chunks = [da.from_delayed(delayed(block.__call__)(), (len(block), block.width), "float16") for block in blocks]
    return da.concatenate(chunks).astype("float32")
