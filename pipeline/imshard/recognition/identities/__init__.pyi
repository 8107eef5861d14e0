from . import hamming as hamming
from . import verification as verification
