from .fit import fit_projection as fit_projection
from .fitter import Fitter as Fitter
from .model import Projection as Projection
from .sample import choose_sample as choose_sample, sample_size as sample_size
from .scaling import ColumnGroup as ColumnGroup
