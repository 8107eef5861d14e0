"""The names and schemas of what stages store beside the rows, which their writers and readers share."""

import pyarrow as pa

VECTORS, SKETCHES, NEIGHBOURS, DISTANCES = "vectors", "sketches", "neighbours", "distances"
"""A segment's arrays, beside each descriptor's features."""
THUMBNAILS, CLUSTERS, OUTLIERS, PREDICTIONS = "thumbnails", "clusters", "outliers", "predictions"
"""A segment's tables."""
PROJECTION, CLASSIFIER = "projection", "classifier"
"""The manifest's models, beside those of CLUSTERS and OUTLIERS."""
PAIRS = "pairs"
"""The manifest's table of VERDICTS."""

DECISIONS = pa.schema([("best", pa.string()), ("confidence", pa.float32()), ("predicted", pa.string())])
"""Of PREDICTIONS. `predicted` is `best`, or null where the classifier abstains."""
VERDICTS = pa.schema(
    {
        "first": pa.int64(),
        "second": pa.int64(),
        "copy": pa.bool_(),
        "first_flaws": pa.int16(),
        "second_flaws": pa.int16(),
    }
)
"""Pairs of content keys, so a verdict outlives renames and dies with an edit. `copy` is null if one was unreadable.

The flaws are those of each copy beside the other, as bits of `Flaw`.
"""
