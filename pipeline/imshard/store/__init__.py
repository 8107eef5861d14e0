"""Immutable, checksummed files under atomic snapshots. docs/store.md gives the format."""
