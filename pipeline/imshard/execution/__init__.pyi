from . import dask_clusters as dask_clusters
