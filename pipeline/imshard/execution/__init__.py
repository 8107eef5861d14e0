"""Where work runs: Dask workers, and the child processes that keep bad files away from them."""
