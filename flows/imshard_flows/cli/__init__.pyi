from . import columns as columns, launching as launching
from .app import main as main
