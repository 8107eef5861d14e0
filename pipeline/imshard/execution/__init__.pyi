from . import clusters as clusters
