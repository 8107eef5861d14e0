import json
import os
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import PREFECT_API_AUTH_STRING, get_current_settings, temporary_settings
from prefect.states import Cancelling

import imshard
from imshard.errors import RunError, UsageError
from imshard_flows.connection import require_server
from imshard_flows.embedded import prefect_server
from imshard_flows.schedules import plan_schedule
from tests.conftest import free_port
from tests.support import COMMAND, PIXEL_FLAGS, all_gone, assert_each_finds_itself, cli, fill, wait_until


def test_the_embedded_server_wants_a_password_and_leaves_nothing():
    before = set(psutil.Process().children())
    with prefect_server(lambda: None) as started:
        (process,) = set(psutil.Process().children()) - before
        assert {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
        require_server("")
        with temporary_settings({PREFECT_API_AUTH_STRING: "a:b"}), pytest.raises(RunError, match="401"):
            require_server("")
    assert all_gone([process]) and get_current_settings().api.url is None
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(started.address).port))


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(RunError, match="already in use"):
        prefect_server(lambda: None, ui_port=taken.getsockname()[1]).__enter__()


@pytest.mark.parametrize("command", [["index"], ["schedule", "--cron", "0 2 * * *"]])
def test_an_unreachable_server_gives_a_one_line_error(command, photos, store):
    environment = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}
    failed = cli(*command, photos, "--store", store, *PIXEL_FLAGS, status=1, env=environment)
    (line,) = failed.stderr.splitlines()
    assert "Cannot reach Prefect" in line and not store.exists()


@pytest.mark.parametrize(
    ("cron", "timezone", "settings", "message"),
    [
        ("every night", "UTC", {"sources": ["a"]}, "--cron takes"),
        ("0 2 * * *", "Europe/Pariss", {"sources": ["a"]}, "Europe/Paris'"),
        ("0 2 * * *", "UTC", {}, "Name a source"),
        ("0 2 * * *", "UTC", {"sources": ["a"], "descriptors": "hogg"}, "Did you mean 'hog'"),
    ],
)
def test_a_wrong_schedule_is_refused_before_it_is_served(cron, timezone, settings, message, store):
    with pytest.raises(UsageError, match=message):
        plan_schedule(cron, timezone, settings | {"store": str(store)}, None)


@pytest.mark.slow
def test_a_schedule_fires_never_overlaps_and_can_be_cancelled(photos, store, tmp_path):
    (tmp_path / "config.yaml").write_text("descriptors: {troublesome: {delay: 0.2}}\nshard_size: 16\nworkers: 1\n")
    when = ["--cron", "* * * * * */15", "--timezone", "Asia/Tokyo"]
    environment = {"PREFECT_SERVER_API_AUTH_STRING": "a:dummy", "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
    environment |= {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_UI_STATIC_DIRECTORY": str(tmp_path / "ui")}
    command = [*COMMAND, "schedule", "photos", "--store", "store", *when, "--json"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, stdout=subprocess.PIPE) as serving:
        try:
            address = json.loads(serving.stdout.readline())["ui"]
            assert "<html" in httpx.get(address, follow_redirects=True, headers={"Accept": "text/html"}).text
            with SyncPrefectClient(f"{address}/api", auth_string="a:dummy") as api:
                (deployment,) = api.read_deployments()
                assert deployment.schedules[0].schedule.timezone == "Asia/Tokyo"
                wait_until(lambda: list(store.glob("snapshots/*.json")))
                assert_each_finds_itself(store, photos)
                fill(tmp_path / "waiting", range(100, 700))
                (tmp_path / "waiting").rename(photos / "more")
                wait_until(lambda: list(store.glob("segments/00000002-*/done.json")))
                sandboxes = cancel_the_long_run(api, psutil.Process(serving.pid), deployment)
            wait_until(lambda: all_gone(sandboxes))
            assert (len(imshard.open(store)), imshard.check(store).damaged) == (12, [])
            assert not list(store.glob("runs/leases/*"))
            children = psutil.Process(serving.pid).children(recursive=True)
            serving.send_signal(signal.SIGTERM)
            assert serving.wait(90) == 0
            wait_until(lambda: all_gone(children))
        finally:
            serving.kill()


def cancel_the_long_run(api, serving, deployment):
    """Once a later run has given way to it. Gives the sandboxes that it had."""

    def runs(kind):
        return api.read_flow_runs(flow_run_filter=FlowRunFilter(state={"type": {"any_": [kind]}}))

    (running,) = runs("RUNNING")
    wait_until(lambda: [run for run in runs("CANCELLED") if run.expected_start_time > running.start_time])
    assert [run.id for run in runs("RUNNING")] == [running.id]
    api.update_deployment_schedule(deployment.id, deployment.schedules[0].id, active=False)
    sandboxes = [each for each in serving.children(recursive=True) if "sandbox_child" in " ".join(each.cmdline())]
    api.set_flow_run_state(running.id, Cancelling())
    wait_until(lambda: api.read_flow_run(running.id).state.is_cancelled())
    assert sandboxes
    return sandboxes
