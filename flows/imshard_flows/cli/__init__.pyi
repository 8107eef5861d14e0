from . import columns as columns
from . import launching as launching
from .app import main as main
