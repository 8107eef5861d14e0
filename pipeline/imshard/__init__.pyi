from . import api as api, config as config, views as views
from .api import check as check, gc as gc, open as open, rollback as rollback
from .collection import Collection as Collection
from .errors import ImshardError as ImshardError
from .gallery import Gallery as Gallery
from .recognition.text.reading import read as read
from .run import index as index, train as train
from .views.demonstration import demo as demo
from .views.notebook import show as show

__version__: str
from . import errors as errors
from .store.records import Summary as Summary
