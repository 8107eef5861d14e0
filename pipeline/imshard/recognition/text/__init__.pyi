from . import fonts as fonts, own_glyphs as own_glyphs, training as training
from .reading import read as read, read_batches as read_batches
