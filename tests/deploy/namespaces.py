"""A TLS cluster across network namespaces, with source and store on MinIO, that loses two of three workers in mid-run.

Run as root, with `ip` and `minio` on PATH: python -m tests.deploy.namespaces

The scheduler, MinIO and the driver share one new namespace, and each worker has its own, with an empty cache and no
route out. The machine's own network is not touched, and all that is made is removed.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
import numpy as np
from distributed import Client, Security

import imshard
from imshard.features import create_descriptor
from tests.deploy.tls import certificates, greets
from tests.support import COMMAND, cli, column, contents, encoded, picture, wait_until

ROOT = Path(__file__).parents[2]
HUB, WORKERS = "10.0.0.1", ["10.0.0.11", "10.0.0.12", "10.0.0.13"]
SCHEDULER = f"tls://{HUB}:8786"
IMAGES, LIMIT_SECONDS = 400, 540
SETTINGS = {"descriptors": {"mobilenet": {}, "troublesome": {"delay": 0.05}}, "shard_size": 16}
"""The second descriptor only sleeps, so that the run is long enough to disturb on any machine."""


def ip(*words):
    return subprocess.run(["ip", *words], check=True, stdout=subprocess.PIPE, text=True, timeout=30).stdout


def remove(namespace):
    for process in ip("netns", "pids", namespace).split():
        with suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)
    ip("netns", "delete", namespace)


def outside():
    create_descriptor("mobilenet").pinned()  # The driver will have no way to the hub either.
    prefix = f"imshard-{secrets.token_hex(3)}"
    hub = f"{prefix}-hub"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as made:
        for name in [hub, *(f"{prefix}-{number}" for number in range(len(WORKERS)))]:
            ip("netns", "add", name)
            made.callback(remove, name)
            ip("-n", name, "link", "set", "lo", "up")
        ip("-n", hub, "link", "add", "switch", "up", "type", "bridge")
        ip("-n", hub, "address", "add", f"{HUB}/24", "dev", "switch")
        for number, address in enumerate(WORKERS):
            own, port = f"{prefix}-{number}", f"port{number}"
            ip("-n", hub, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", own)
            ip("-n", hub, "link", "set", port, "master", "switch", "up")
            ip("-n", own, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-n", own, "link", "set", "eth0", "up")
        command = ["ip", "netns", "exec", hub, sys.executable, "-m", __spec__.name, prefix, folder]
        return subprocess.run(command, env=environment(), cwd=ROOT, timeout=LIMIT_SECONDS).returncode


def environment():
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    return {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CACHE_HOME") if name in os.environ} | {
        "PYTHONPATH": str(ROOT / "tests/plugins"),
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{HUB}:9000",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MINIO_ROOT_USER": key,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "OMP_NUM_THREADS": "1",
    }


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HUB, port)) == 0


def start_cluster(prefix, folder, tls):
    """MinIO, the scheduler and the workers, whose processes are returned. They all end with their namespaces."""

    def start(*command, **variables):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, env=os.environ | variables, cwd=folder, **quiet)

    flags = [f"--{name.replace('_', '-')}={path}" for name, path in tls.items()] + ["--dashboard-address=127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    start("minio", "server", "--address", f"{HUB}:9000", f"{folder}/minio")
    start(*dask, "scheduler", "--protocol=tls", f"--host={HUB}", *flags, DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL="60s")
    wait_until(lambda: listening(9000) and listening(8786))
    worker = [*dask, "worker", SCHEDULER, "--nthreads=1", "--no-nanny", *flags]
    homes = [f"{folder}/worker-{number}" for number in range(len(WORKERS))]
    return [
        start("ip", "netns", "exec", f"{prefix}-{number}", *worker, HOME=home, XDG_CACHE_HOME=home)
        for number, home in enumerate(homes)
    ]


def disturb(client, bucket, workers, run):
    """Kill the first worker and cut off the second, when some shards are done and both have more in hand."""

    def ready():
        assert run.poll() is None, "the run ended before it was disturbed"
        done = sum(each.key.endswith("done.json") for each in bucket.objects.filter(Prefix="cluster/segments/"))
        busy = [keys for keys in client.processing().values() if any(key.startswith("extract") for key in keys)]
        return len(busy) == len(WORKERS) and done >= len(WORKERS) and done

    done = wait_until(ready, 240)
    workers[0].kill()
    ip("link", "set", "port1", "down")
    report(f"After {done} shards, one worker was killed and one cut off")


def inside(prefix, folder):
    tls = certificates(f"{folder}/tls")
    workers = start_cluster(prefix, folder, tls)
    bucket = boto3.resource("s3").create_bucket(Bucket="imshard")
    for seed in range(IMAGES):
        bucket.put_object(Key=f"images/{seed:05d}.jpg", Body=encoded(picture(seed, (160, 120))))
    source, store, alone = "s3://imshard/images", "s3://imshard/cluster", f"{folder}/alone"
    Path(folder, "config.yaml").write_text(json.dumps(SETTINGS))
    index = ["index", source, "--store", store, "--scheduler", SCHEDULER, "--config", f"{folder}/config.yaml"]
    security = Security(tls_ca_file=tls["tls_ca_file"], tls_client_cert=tls["tls_cert"], tls_client_key=tls["tls_key"])
    with Client(SCHEDULER, security=security, set_as_default=False) as client:
        client.wait_for_workers(len(WORKERS), timeout=120)
        assert greets(SCHEDULER, **tls) and not greets(SCHEDULER, tls["tls_ca_file"])
        assert "needs a certificate" in cli(*index, "--no-prefect", status=1).stderr
        report("A client without a certificate was refused")
        certified = [word for name, path in tls.items() for word in ("--set", f"dask.{name}={path}")]
        run = subprocess.Popen([*COMMAND, *index, *certified, "--no-prefect", "--json"], stdout=subprocess.PIPE)
        disturb(client, bucket, workers, run)
        summary = json.loads(run.communicate()[0])
        assert (summary["indexed"], summary["failed"], len(client.nthreads())) == (IMAGES, 0, 1), summary
        report(f"The last worker finished all {IMAGES} images")
    imshard.index(source, store=alone, settings=SETTINGS, workers=1)
    assert contents(store) == contents(alone) and column(store, "id") == column(alone, "id")
    assert column(store, "cluster") == column(alone, "cluster") and imshard.check(store).damaged == []
    np.testing.assert_allclose(*(np.asarray(imshard.open(each).vectors()) for each in (store, alone)), atol=2e-3)
    report("Ids, features, vectors and clusters equal those of a run on one machine")


def report(fact):
    sys.stdout.write(f"ok: {fact}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(inside(*sys.argv[1:]) if sys.argv[1:] else outside())
