from . import query_files as query_files
