"""Ranking the images that a query finds: re-ranking, feedback, regions, and how good a ranking is."""
