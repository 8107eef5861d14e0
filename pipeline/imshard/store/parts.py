"""The names and schemas of what stages store beside the rows, which their writers and readers share."""

import pyarrow as pa

VECTORS, SKETCHES, NEIGHBOURS, DISTANCES = "vectors", "sketches", "neighbours", "distances"
"""A segment's arrays, beside each descriptor's features."""
THUMBNAILS, CLUSTERS, OUTLIERS, PREDICTIONS = "thumbnails", "clusters", "outliers", "predictions"
"""A segment's tables."""
PROJECTION, CLASSIFIER = "projection", "classifier"
"""The manifest's models, beside those of CLUSTERS and OUTLIERS."""
PAIRS = "pairs"
"""The manifest's lookup of VERDICTS. Format 1 had a table of this name, with each pair once."""
UNDECIDED = "undecided"
"""Its lookup of the pairs of which one file could not be read."""
SHADINGS = "shadings"
"""Its lookup for turned copies."""
DECISIONS = pa.schema([("best", pa.string()), ("confidence", pa.float32()), ("predicted", pa.string())])
"""Of PREDICTIONS. `predicted` is `best`, or null where the classifier abstains."""
VERDICTS = pa.schema(
    {
        "key": pa.int64(),
        "other": pa.int64(),
        "copy": pa.bool_(),
        "flaws": pa.int16(),
        "other_flaws": pa.int16(),
    }
)
"""Pairs of content keys, both ways round, so a verdict outlives renames and dies with an edit.

The flaws are those of each copy beside the other, as bits of `Flaw`.
"""
