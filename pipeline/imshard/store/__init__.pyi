from . import aws as aws
from . import buckets as buckets
from . import records as records
