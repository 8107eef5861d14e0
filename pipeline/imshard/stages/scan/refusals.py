"""What a scan refuses, because going on would lose or mix up a collection."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.errors import RunError, UsageError
from imshard.store.kinds import VECTOR
from imshard.store.records import Manifest, Source
from imshard.store.rows import INDEXED, has_status

_FEW_DELETIONS = 5


def refuse_mass_deletion(
    sources: tuple[Source, ...], stored: pa.Table, removed: NDArray[np.bool_], listing: pa.Table
) -> None:
    """An offline mount looks like a deletion, so the loss of most of a source needs confirming."""
    indexed = has_status(stored, INDEXED)
    for source in sources if removed.any() else ():
        had = indexed & _within(stored, source)
        lost = int((removed & had).sum())
        if 2 * lost <= had.sum():
            continue
        if lost >= _FEW_DELETIONS or not (_within(listing, source) & pc.is_null(listing["status"]).to_numpy()).any():
            raise RunError(
                f"Refused: {lost:,} of the {had.sum():,} images of {source.location} are gone. Is a mount offline? "
                "If they should go, pass --allow-deletions; if the source has a new root, --move-source OLD NEW."
            )


def _within(rows: pa.Table, source: Source) -> NDArray[np.bool_]:
    """A source inside another owns no rows, but may still be a mount of its own."""
    return np.asarray(
        pc.or_(pc.equal(rows["source"], source.number), pc.starts_with(rows["path"], f"{source.location}/"))
    )


def given_width(listing: pa.Table, manifest: Manifest) -> int | None:
    """The width of the vectors that the sources bring, or None for a store of images."""
    to_read = pc.is_null(listing["status"]).to_numpy()
    vectors = np.asarray(pc.equal(listing["format"], VECTOR).fill_null(False))
    images, was_given = to_read & ~vectors, not manifest.kind.has_pictures
    if not vectors.any() and not (was_given and manifest.indexed):
        return None
    if images.any() or (manifest.indexed and not was_given):
        example = f" such as {listing['path'][int(images.argmax())]}" if images.any() else ""
        raise UsageError(f"One store cannot hold both given vectors and images{example}. Use two stores.")
    widths = np.unique(listing["size"].to_numpy()[vectors]) // 4
    if len(widths) > 1:
        raise UsageError(f"The sources hold vectors of {widths[0]} and of {widths[1]} values. A store takes one width.")
    return int(widths[0] if len(widths) else manifest.descriptors[0].options["width"])
