"""Look at a collection: an offline report, a local web page, and thumbnails in a notebook."""
