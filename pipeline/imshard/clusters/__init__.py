"""Clusters and outliers: the methods that a run applies, and what readers are shown."""
