from . import conditions as conditions
from . import export as export
from . import index as index
from . import pictures as pictures
from . import queries as queries
from . import vectors as vectors
