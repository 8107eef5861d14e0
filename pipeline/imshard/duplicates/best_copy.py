"""Which copy to keep, and why: the one with the least grave flaws, and then the best file."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.duplicates.pairs import Nodes, Pairs
from imshard.duplicates.verdicts import Flaw

COLUMNS = ("id", "digest", "path", "width", "height", "size", "format", "blur")
LOSSLESS = ("png", "tiff", "bmp", "ppm", "psd", "qoi", "tga")
_FLAW_WORDS = {
    Flaw.MUCH_SMALLER: ("most detail", "much less detail"),
    Flaw.CROPPED: ("whole picture", "cropped"),
    Flaw.GREY: ("in colour", "grey"),
    Flaw.STAMPED: ("no watermark", "watermark or caption"),
    Flaw.SMALLER: ("most detail", "less detail"),
    Flaw.CLIPPED: ("all tones", "lost highlights or shadows"),
    Flaw.ENLARGED: ("not enlarged", "enlarged"),
    Flaw.BORDERED: ("no border", "added border"),
    Flaw.SAVED_AGAIN: ("saved first", "saved from another"),
}
"""For being free of each flaw and for having it, the gravest first."""

_MERITS = {f"not {flaw.name}": words for flaw, words in _FLAW_WORDS.items()} | {
    "pixels": ("most pixels", "fewer pixels"),
    "lossless": ("lossless format", "lossy format"),
    "sharpness": ("sharpest", "less sharp"),
    "size": ("largest file", "smaller file"),
    "brevity": ("shortest path", "longer path"),
}
"""What decides which image is kept, in order, with the words for having more of it and less."""
_BLUR_STEP = 0.2
"""Blur counts in coarse steps, since compression noise and stamped text both pass for sharpness."""


class RankedImages(NamedTuple):
    """The images that could be in a group, the most worth keeping first."""

    table: pa.Table
    ids: NDArray[np.int64]
    contents: Nodes
    """For each row, the first row with its digest."""

    @classmethod
    def of(cls, images: pa.Table, pairs: Pairs) -> Self:
        digests = images["digest"].combine_chunks().dictionary_encode().indices.to_numpy()
        wanted = (np.bincount(digests)[digests] > 1) | np.isin(images["id"].to_numpy(), pairs)
        table = images.select([*COLUMNS, "flaws"]).filter(wanted)
        flaws = table["flaws"].to_numpy()
        merits = {f"not {flaw.name}": (flaws & flaw.value == 0).astype(np.int8) for flaw in _FLAW_WORDS} | {
            "pixels": table["width"].to_numpy().astype(np.int64) * table["height"].to_numpy(),
            "lossless": np.asarray(pc.is_in(table["format"], pa.array(LOSSLESS))).astype(np.int8),
            "sharpness": -np.floor(np.nan_to_num(table["blur"].to_numpy()) / _BLUR_STEP),
            "brevity": pc.negate(pc.binary_length(table["path"])),
            "content": digests[wanted],
        }
        for name, column in merits.items():
            table = table.append_column(name, [column] if isinstance(column, np.ndarray) else column)
        table = table.sort_by([*((name, "descending") for name in _MERITS), ("path", "ascending"), ("id", "ascending")])
        return cls(table, table["id"].to_numpy(), first_with(table["content"].to_numpy()))

    def rows_of(self, pairs: Pairs) -> Pairs:
        rows = (
            pc.index_in(pa.array(pairs.ravel(), pa.int64()), pa.array(self.ids)).fill_null(-1).to_numpy().reshape(-1, 2)
        )
        return rows[(rows >= 0).all(axis=1) & (rows[:, 0] != rows[:, 1])].astype(np.int64)

    def contents_of(self, pairs: Pairs) -> Pairs:
        return self.contents[self.rows_of(pairs)]


def first_with(labels: NDArray[np.integer]) -> Nodes:
    """For each row, the first row that has its label."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


def reasons(ranked: RankedImages, keepers: Nodes) -> pa.Array:
    """The first merit in which each image falls short of its keeper, and in which a keeper beats its best rival."""
    rows = np.arange(len(keepers))
    keep = keepers == rows
    twin = ~keep & (ranked.contents == ranked.contents[keepers])
    # A keeper is weighed against its twins only if it has no other rival.
    rivals = keepers.copy()
    for others in (rows[twin], rows[~keep & ~twin]):
        groups, first = np.unique(keepers[others], return_index=True)
        rivals[groups] = others[first]
    merits = np.column_stack([ranked.table[name].to_numpy() for name in _MERITS])
    deciding = np.column_stack([merits != merits[rivals], np.ones(len(rows), np.bool_)]).argmax(axis=1)
    words = [word for pair in _MERITS.values() for word in pair]
    words += ["first by name", "later by name", "same bytes as the image to keep"]
    return pa.array(words).take(np.where(twin, len(words) - 1, 2 * deciding + ~keep))
