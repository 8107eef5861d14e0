"""Benchmarks, each beside its peer. Run one as `python -m benchmarks.NAME --help`."""
