# Every part of a deployment on one machine:
#   deploy/make-secrets
#   docker compose --env-file deploy/secrets/env -f deploy/compose.yaml up --build
name: imshard

x-imshard: &imshard
  image: imshard:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run deploy/make-secrets}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run deploy/make-secrets}

x-prefect: &prefect
  PREFECT_API_URL: http://prefect-server:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run deploy/make-secrets}

x-tls: &tls
  - {source: ca, target: /run/secrets/tls/ca.pem}
  - {source: cert, target: /run/secrets/tls/dask.pem}
  - {source: key, target: /run/secrets/tls/dask.key}

x-patience: &patience
  interval: 10s
  timeout: 10s
  start_period: 120s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]

  s3:
    image: ${S3_IMAGE:-minio/minio:RELEASE.2025-09-07T16-13-09Z}
    restart: unless-stopped
    command: [server, --address, "0.0.0.0:9000", /data]
    environment:
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID:?run deploy/make-secrets}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY:?run deploy/make-secrets}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]

  bucket:
    <<: *imshard
    restart: on-failure
    command: [python, -c, "import boto3; boto3.resource('s3').Bucket('imshard').creation_date or boto3.client('s3').create_bucket(Bucket='imshard')"]
    environment: *s3
    depends_on: [s3]

  prefect-server:
    <<: *imshard
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run deploy/make-secrets}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?run deploy/make-secrets}@postgres:5432/prefect
      # Held in memory, the slot of a run that died with the server would stay taken, and no later run could start.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/imshard"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]

  prefect-worker:
    <<: *imshard
    command: [prefect, worker, start, --pool, imshard, --type, process, --limit, "1", --with-healthcheck]
    environment:
      <<: [*s3, *prefect]
      IMSHARD_CONFIG: /etc/imshard/config.yaml
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8080"
    secrets: *tls
    volumes: ["./config.yaml:/etc/imshard/config.yaml:ro", "driver:/home/imshard"]
    depends_on:
      prefect-server: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health')"]

  register:
    <<: *imshard
    restart: on-failure
    command: [prefect, --no-prompt, deploy, --all, --prefect-file, /etc/imshard/prefect.yaml]
    environment: *prefect
    volumes: ["./prefect.yaml:/etc/imshard/prefect.yaml:ro"]
    depends_on:
      prefect-worker: {condition: service_healthy} # It creates the work pool.

  dask-scheduler:
    <<: *imshard
    command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:8787",
              --tls-ca-file, /run/secrets/tls/ca.pem, --tls-cert, /run/secrets/tls/dask.pem, --tls-key, /run/secrets/tls/dask.key]
    secrets: *tls
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8787/health')"]

  dask-worker:
    <<: *imshard
    command: [dask, worker, "tls://dask-scheduler:8786", --nthreads, "1", --no-nanny, --dashboard-address, "127.0.0.1:8790",
              --tls-ca-file, /run/secrets/tls/ca.pem, --tls-cert, /run/secrets/tls/dask.pem, --tls-key, /run/secrets/tls/dask.key]
    environment:
      <<: *s3
      OMP_NUM_THREADS: "1"
      OPENBLAS_NUM_THREADS: "1"
    secrets: *tls
    deploy:
      replicas: ${DASK_WORKERS:-2}
    depends_on:
      dask-scheduler: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8790/health')"]

secrets:
  ca: {file: secrets/ca.pem}
  cert: {file: secrets/dask.pem}
  key: {file: secrets/dask.key}

volumes:
  postgres:
  prefect:
  driver:
  s3:
