from . import launching as launching, text_layout as text_layout
from .app import main as main
