from . import evaluation as evaluation
from . import ranking as ranking
from . import refinement as refinement
