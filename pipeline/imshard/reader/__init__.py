"""Reading one snapshot: its rows, its index, and queries against them. Nothing here starts Dask or Prefect."""
