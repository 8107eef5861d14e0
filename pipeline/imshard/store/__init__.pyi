from . import aws as aws, buckets as buckets, records as records
