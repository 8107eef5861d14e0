from . import fonts as fonts
from . import own_glyphs as own_glyphs
from . import training as training
from .reading import read as read
from .reading import read_batches as read_batches
