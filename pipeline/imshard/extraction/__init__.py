"""From files to features: what to compute for an image, and doing that in shards. Several stages use it."""
