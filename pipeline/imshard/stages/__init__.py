"""A module or a folder for each stage of a run. `run.py` has their order."""
