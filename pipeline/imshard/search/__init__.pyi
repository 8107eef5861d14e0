from . import evaluation as evaluation, ranking as ranking, refinement as refinement
