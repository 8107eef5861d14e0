from . import report as report, server as server
