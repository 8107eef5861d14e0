from . import report as report
from . import server as server
