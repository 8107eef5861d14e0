# One image for every role. From the repository's root: docker build -f deploy/Dockerfile -t imshard:0.1.0 .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY pipeline pipeline
COPY flows flows
RUN python -m venv /opt/imshard && /opt/imshard/bin/pip install --no-cache-dir .

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home imshard
COPY --from=build /opt/imshard /opt/imshard
# Whatever is written at run time goes under the home folder, so the rest can be read-only.
ENV PATH=/opt/imshard/bin:$PATH \
    HOME=/home/imshard \
    NUMBA_CACHE_DIR=/home/imshard/.cache/numba \
    PREFECT_UI_STATIC_DIRECTORY=/home/imshard/.cache/prefect-ui \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    ORT_DISABLE_TELEMETRY=1 \
    HF_HUB_DISABLE_TELEMETRY=1
USER 10001:10001
WORKDIR /home/imshard
CMD ["imshard", "--help"]
