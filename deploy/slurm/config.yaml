# imshard on Slurm, through dask-jobqueue. The sources, the store and the certificates must be on a shared file system.
sources: [/shared/images]
store: /shared/imshard/store
dask:
  cluster: dask_jobqueue.SLURMCluster
  minimum: 1
  maximum: 256 # Workers, of which each job below has 8.
  wait_seconds: 14400 # In the queue.
  tls_ca_file: /shared/imshard/secrets/ca.pem # From: deploy/make-secrets /shared/imshard/secrets
  tls_cert: /shared/imshard/secrets/dask.pem
  tls_key: /shared/imshard/secrets/dask.key
  options:
    cores: 8
    processes: 8
    memory: 32GB
    walltime: "04:00:00"
    protocol: tls://
    scheduler_options: {dashboard_address: "127.0.0.1:0"}
    worker_extra_args: [--dashboard-address, "127.0.0.1:0", --lifetime, 225m, --lifetime-stagger, 5m]
