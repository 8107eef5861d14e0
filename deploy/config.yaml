# imshard's settings for the flow runs of Compose and Kubernetes. Any key of the repository's config.yaml may go here.
sources: [s3://imshard/images]
store: s3://imshard/store
scheduler: tls://dask-scheduler:8786
dask:
  tls_ca_file: /run/secrets/tls/ca.pem
  tls_cert: /run/secrets/tls/dask.pem
  tls_key: /run/secrets/tls/dask.key
