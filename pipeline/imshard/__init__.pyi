from . import api as api
from . import config as config
from . import views as views
from .api import check as check
from .api import gc as gc
from .api import open as open
from .api import rollback as rollback
from .collection import Collection as Collection
from .errors import ImshardError as ImshardError
from .gallery import Gallery as Gallery
from .recognition.text.reading import read as read
from .run import index as index
from .run import train as train
from .views.demonstration import demo as demo
from .views.notebook import show as show

__version__: str
from . import errors as errors
from .store.records import Summary as Summary
