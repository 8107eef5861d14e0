"""compose.yaml's own commands, environments and health checks, as plain processes on loopback.

MinIO and PostgreSQL are used if they are on PATH, and otherwise moto and SQLite.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
import psutil
import pytest
import yaml
from prefect.client.orchestration import SyncPrefectClient

import imshard
from tests.conftest import free_port
from tests.support import PIXELS, encoded, picture, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"


class Services(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.processes = folder, {}
        subprocess.run([DEPLOY / "make-secrets", folder / "tls"], check=True, capture_output=True)
        self.secrets = dict(line.split("=") for line in (folder / "tls/env").read_text().split())
        self.ports = {port: str(free_port()) for port in ("4200", "5432", "8080", "8786", "8787", "8790", "9000")}
        self.services = yaml.safe_load(self.local("compose.yaml"))["services"]
        (folder / "config.yaml").write_text(self.local("config.yaml") + yaml.safe_dump(PIXELS))
        (folder / "prefect.yaml").write_text(self.local("prefect.yaml").replace("0 2 * * *", "* * * * * */30"))

    def local(self, name):
        """A file of deploy/, with this machine's addresses and folders."""
        text = re.sub(
            r"\b(" + "|".join(self.ports) + r")\b", lambda port: self.ports[port[0]], (DEPLOY / name).read_text()
        )
        text = re.sub(r"(?<=[/@])(s3|postgres|prefect-server|dask-scheduler)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub("/run/secrets|/etc/imshard|(?<= )(?=/data)", str(self.folder), text)
        return re.sub(r"\$\{(\w+):\?[^}]*}", lambda variable: self.secrets[variable[1]], text)

    def start(self, name, command=None, **options):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "PREFECT_HOME": str(home), "PREFECT_WORKER_QUERY_SECONDS": "2"}
        environment |= {"PREFECT_UI_STATIC_DIRECTORY": f"{home}/ui", **self.services[name].get("environment", {})}
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        command = command or self.services[name]["command"]
        process = psutil.Popen(command, cwd=home, env=environment, stdout=log, stderr=log, **options)
        self.processes[name] = process
        self.callback(stop, process)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()[-3000:]

    def healthy(self, name):
        assert self.processes[name].poll() is None, self.log(name)
        _, program, *words = self.services[name]["healthcheck"]["test"]
        program = sys.executable if program == "python" else program
        time.sleep(1)
        ported = os.environ | {"PGPORT": self.ports["5432"]}
        return subprocess.run([program, *words], capture_output=True, env=ported).returncode == 0

    def start_postgres(self):
        if not shutil.which("initdb"):
            del self.services["prefect-server"]["environment"]["PREFECT_SERVER_DATABASE_CONNECTION_URL"]
            return
        data = Path(self.enter_context(tempfile.TemporaryDirectory()))
        data.chmod(0o777)
        (data / "password").write_text(self.secrets["POSTGRES_PASSWORD"])
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL does not run as root.
        create = [
            "initdb",
            "-U",
            "prefect",
            "-A",
            "scram-sha-256",
            f"--pwfile={data}/password",
            "--no-sync",
            f"{data}/db",
        ]
        subprocess.run(create, check=True, capture_output=True, cwd=data, **user)
        where = ["-h", "127.0.0.1", "-p", self.ports["5432"]]
        self.start("postgres", ["postgres", "-D", f"{data}/db", "-k", "", *where], **user)
        wait_until(lambda: self.healthy("postgres"))
        password = {"PGPASSWORD": self.secrets["POSTGRES_PASSWORD"]}
        subprocess.run(["createdb", "-U", "prefect", *where, "prefect"], check=True, env=os.environ | password)

    def up(self):
        moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.ports["9000"]]
        self.start("s3", ["minio", *self.services["s3"]["command"]] if shutil.which("minio") else moto)
        self.start_postgres()
        for names in (("prefect-server", "dask-scheduler"), ("prefect-worker", "dask-worker")):
            for name in names:
                self.start(name)
            for name in names:
                wait_until(lambda name=name: self.healthy(name), 240)
        assert self.start("bucket").wait(120) == 0, self.log("bucket")


def stop(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@pytest.mark.slow
def test_the_schedule_fires_on_a_real_server_and_worker_and_an_added_image_becomes_searchable(tmp_path, monkeypatch):
    with Services(tmp_path) as services:
        services.up()
        for name, value in services.services["bucket"]["environment"].items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        bucket = boto3.Session().resource("s3").Bucket("imshard")
        for seed in range(12):
            bucket.put_object(Key=f"images/{seed}.jpg", Body=encoded(picture(seed)))
        assert services.start("register").wait(240) == 0, services.log("register")
        address, password = (
            f"http://127.0.0.1:{services.ports['4200']}/api",
            services.secrets["PREFECT_API_AUTH_STRING"],
        )
        with SyncPrefectClient(address, auth_string=password) as api:

            def published(number):
                time.sleep(1)
                broken = [run.state for run in api.read_flow_runs() if run.state.is_failed() or run.state.is_crashed()]
                assert not broken, services.log("prefect-worker")
                return len(list(bucket.objects.filter(Prefix="store/snapshots/"))) >= number

            wait_until(lambda: published(1), 300)
            bucket.put_object(Key="images/added.jpg", Body=encoded(picture(99)))
            wait_until(lambda: published(2), 300)
            found = imshard.open("s3://imshard/store").search(picture(99), k=1)
            assert found["path"].to_pylist() == ["s3://imshard/images/added.jpg"]
            deployments = {each.name: each for each in api.read_deployments()}
            assert set(deployments) == {"nightly", "on-request", "weekly"}
            api.delete_deployment(deployments["nightly"].id)
            weekly = api.create_flow_run_from_deployment(deployments["weekly"].id)
            wait_until(lambda: published(2) and api.read_flow_run(weekly.id).state.is_completed(), 300)
