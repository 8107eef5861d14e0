# Register with: prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
# The work pool's workers have imshard installed, and IMSHARD_CONFIG names their settings, so no code is pulled.
name: imshard

definitions:
  pool: &pool
    name: imshard
  # A run that comes due during another of its kind is cancelled: the next one sees the same changes.
  alone: &alone
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: nightly
    description: Bring the store up to date with its sources.
    entrypoint: imshard_flows.indexing.index_flow
    work_pool: *pool
    concurrency_limit: *alone
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: on-request
    description: Fit the classifier on the store's labels, and label every image.
    entrypoint: imshard_flows.training.train_flow
    work_pool: *pool
    concurrency_limit: *alone

  - name: weekly
    description: Verify every file, merge small segments, and free unused files.
    entrypoint: imshard_flows.maintenance.maintenance_flow
    work_pool: *pool
    concurrency_limit: *alone
    parameters:
      keep_days: 7
    schedules:
      - cron: "0 14 * * 0"
        timezone: UTC
