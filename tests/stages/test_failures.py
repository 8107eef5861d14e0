"""Runs on machines that fail."""

import errno
import json
import os
import resource
import signal
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import psutil
import pytest
import troublesome
from distributed import LocalCluster
from PIL import Image

import imshard
import imshard.stages.cluster as stage
from imshard.errors import RunError, StoreError
from imshard.execution.progress import no_progress
from imshard.run import maintain
from imshard.stages.link import confirming
from tests.support import (
    COMMAND,
    PIXEL_FLAGS,
    after_scan,
    all_gone,
    assert_each_finds_itself,
    build,
    cli,
    column,
    contents,
    encoded,
    fill,
    no_room,
    picture,
    records,
    statuses,
    wait_until,
    write,
)

TROUBLESOME = {"descriptors": {"troublesome": {}}}
SLOW = {"descriptors": {"troublesome": {"delay": 0.02}}, "shard_size": 16}


def flat(colour):
    return encoded(Image.new("RGB", (20, 20), colour), "PNG")


def markers(store, generation):
    return list(store.glob(f"segments/{generation:08d}-*/done.json"))


@contextmanager
def slow_run(source, store, *flags):
    """A run of the command line, caught when it has finished some shards and not all."""
    generation = imshard.open(store).snapshot + 1 if store.exists() else 1
    settings = ["--set", "descriptors={troublesome: {delay: 0.02}}", "--set", "shard_size=16", "--workers", "2"]
    command = [*COMMAND, "index", source, "--store", store, "--json", *settings, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(markers(store, generation)) >= 2 or process.poll() is not None)
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


@pytest.fixture
def many(tmp_path):
    fill(tmp_path / "many", range(100, 340))
    return tmp_path / "many"


def assert_as_a_clean_run(store, *sources):
    build(sources, store.parent / "clean", settings=TROUBLESOME)
    assert contents(store) == contents(store.parent / "clean")
    assert column(store, "id") == column(store.parent / "clean", "id")
    assert imshard.check(store).damaged == []


@pytest.mark.parametrize(
    ("stop", "flags"), [("SIGKILL", ["--no-prefect"]), ("SIGINT", ["--no-prefect"]), ("SIGTERM", []), ("SIGKILL", [])]
)
def test_a_stopped_run_leaves_no_process_and_the_rerun_reuses_its_shards(photos, many, store, stop, flags):
    build(photos, store, settings=SLOW)
    with slow_run(many, store, *flags) as (process, children):
        process.send_signal(signal.Signals[stop])
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == (-9 if stop == "SIGKILL" else 130)
    wait_until(lambda: all_gone(children))
    assert len(children) >= 2 and len(imshard.open(store)) == 12
    finished = sum(json.loads(marker.read_text())["indexed"] for marker in markers(store, 2))
    imshard.gc(store, keep_days=0)
    fill(many, [50])  # Sorts first, and so would shift every shard that was not frozen.
    rerun = build(many, store, settings=SLOW | {"shard_size": 50}, workers=2)
    assert (rerun.resumed, rerun.decoded) == (finished, 241 - finished)
    assert_as_a_clean_run(store, photos, many)


def test_a_killed_sandbox_blames_no_file(many, store):
    with slow_run(many, store, "--no-prefect") as (process, children):
        for child in children:
            child.kill()
        assert json.loads(process.communicate(timeout=120)[0])["indexed"] == 240
    assert_as_a_clean_run(store, many)


def test_a_killed_dask_worker_changes_nothing(many, store, cluster):
    victim = next(iter(cluster.run(os.getpid).values()))
    killer = threading.Thread(target=lambda: wait_until(lambda: markers(store, 1)) and os.kill(victim, signal.SIGKILL))
    killer.start()
    assert build(many, store, settings=SLOW, scheduler=cluster.scheduler.address).indexed == 240
    killer.join()
    cluster.wait_for_workers(2)
    assert victim not in cluster.run(os.getpid).values()
    assert_as_a_clean_run(store, many)


def test_files_that_crash_or_hang_are_named_and_set_aside(photos, store):
    write(photos / "00002a.png", flat(troublesome.CRASH))
    write(photos / "00006a.png", flat(troublesome.HANG))
    settings = TROUBLESOME | {"limits.stall_seconds": 3}
    assert build(photos, store, settings=settings).indexed == 12
    assert statuses(store) == {"00002a.png": "crashed", "00006a.png": "timeout"}
    assert "SIGSEGV" in imshard.open(store).errors()["reason"][0].as_py()
    assert_each_finds_itself(store, list(photos.glob("*.jpg")))
    assert build(None, store, settings=settings).decoded == 0
    (photos / "00006a.png").unlink()
    assert build(None, store, settings=settings, retry_failed=True).decoded == 1


def test_a_bug_fails_the_run_instead_of_blaming_a_file(photos, store):
    write(photos / "bug.png", flat(troublesome.BUG))
    with pytest.raises(RuntimeError, match="a bug in the descriptor"):
        build(photos, store, settings=TROUBLESOME)
    with pytest.raises(StoreError, match="no store"):
        imshard.open(store)


def test_a_write_that_fails_in_a_worker_leaves_the_last_snapshot(photos, many, store):
    build(photos, store)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    failed = cli("index", many, "--store", store, "--no-prefect", *PIXEL_FLAGS, status=1, preexec_fn=limit_file_size)
    assert "Cannot write" in failed.stderr
    assert len(imshard.open(store)) == 12
    assert records("index", many, "--store", store, "--no-prefect")[0]["indexed"] == 252


@pytest.mark.parametrize("where", ["plan-0.parquet", "vectors", "indexes/", "clusters", "manifest.json", "snapshots/"])
def test_a_full_disk_at_any_stage_leaves_the_last_snapshot(photos, store, where):
    build(photos, store)
    fill(photos, [30])
    with no_room(lambda path: where in path), pytest.raises(StoreError, match="No space left"):
        build(None, store)
    assert (len(imshard.open(store)), imshard.check(store).damaged) == (12, [])
    assert build(None, store).decoded == (where == "plan-0.parquet")
    assert_each_finds_itself(store, photos)


def test_the_loser_of_a_race_builds_on_the_winner(tmp_path, photos, store):
    build(photos, store)
    fill(tmp_path / "a", [20, 21])
    fill(tmp_path / "b", [30, 31, 32])
    rivals = [lambda: (build(tmp_path / "b", store), imshard.gc(store, keep_days=0))]
    summary = build(tmp_path / "a", store, wrap=after_scan(lambda: rivals and rivals.pop()()))
    assert (summary.snapshot, summary.indexed, summary.resumed) == (3, 17, 2)
    assert_each_finds_itself(store, [photos, tmp_path / "a", tmp_path / "b"])


def test_the_loser_gives_way_to_a_winner_with_other_settings(photos, store):
    with pytest.raises(RunError, match="Another run published"):
        build(photos, store, wrap=after_scan(lambda: build(photos, store, settings=TROUBLESOME)))
    assert list(imshard.open(store).status()["descriptors"]) == ["troublesome"]


def test_two_runs_and_gc_at_once_lose_nothing(photos, many, store):
    build(photos, store, settings=SLOW)
    with slow_run(many, store, "--no-prefect") as (first, _), slow_run(many, store, "--no-prefect") as (second, _):
        while first.poll() is None or second.poll() is None:
            imshard.gc(store, keep_days=0)
            wait_until(iter([False] * 5 + [True]).__next__)
        assert (first.returncode, second.returncode) == (0, 0), first.stderr.read() + second.stderr.read()
    assert imshard.open(store).snapshot == 2
    assert_as_a_clean_run(store, photos, many)


def test_twenty_runs_leave_nothing_on_a_long_lived_scheduler(photos, store, cluster):
    for night in range(20):
        fill(photos, [100 + night])
        build(photos, store, client=cluster)
    wait_until(lambda: not cluster.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    assert cluster.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.task_groups)) == 0
    assert cluster.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.task_prefixes)) < 30
    assert not any(cluster.run(lambda: len(psutil.Process().children())).values())
    assert len(imshard.open(store)) == 32


@contextmanager
def failing_proxy(endpoint, refuses):
    """Stands before an S3 server, and answers 503 to each request for which `refuses(path)` is true."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 503, {}, b""
            if not refuses(self.path):
                with urllib.request.urlopen(
                    urllib.request.Request(endpoint + self.path, headers=self.headers, method=self.command)
                ) as answer:
                    status, headers, body = answer.status, answer.headers, answer.read()
            self.send_response(status)
            for name in filter(headers.get, ["ETag", "Last-Modified", "Content-Range"]):
                self.send_header(name, headers[name])
            self.send_header("Content-Length", headers.get("Content-Length", len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_object_store_that_fails_for_a_while_is_retried(bucket, moto, store, monkeypatch):
    for seed in range(5):
        bucket.put(f"in/{seed}.jpg", encoded(picture(seed)))
    refusals = {"1.jpg": 2, "2.jpg": 1000}

    def refuses(path):
        name = path.rpartition("/")[2]
        refusals[name] = refusals.get(name, 0) - 1
        return refusals[name] >= 0

    with failing_proxy(moto, refuses) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert build(bucket / "in", store, settings={"limits.retries": 2}).indexed == 4
        assert statuses(store) == {"2.jpg": "unreadable"}
        assert build(None, store).snapshot == 1
        refusals.clear()
        assert (build(None, store).decoded, statuses(store)) == (1, {})


@pytest.mark.parametrize("objects", [False, True])
def test_a_request_that_stalls_past_the_watchdog_is_tried_on_the_next_run(bucket, moto, store, monkeypatch, objects):
    for seed in range(3):
        scene = Image.new("L", (60, 60))
        scene.paste(200, (10, 10, 30 + 5 * seed, 30))
        bucket.put(f"in/{seed}.png", encoded(scene, "PNG"))
    answering = threading.Event()

    def stalls(path):
        return path.endswith("1.png") and not answering.wait(60)

    with failing_proxy(moto, stalls) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        try:
            assert build(bucket / "in", store, settings={"limits.stall_seconds": 1.5, "objects": objects}).indexed == 2
            assert statuses(store) == {"1.png": "unreadable"}
        finally:
            answering.set()
        assert (build(None, store).indexed, statuses(store)) == (3, {})


@pytest.mark.parametrize("step", ["Extracting", "Fitting the projection", "Indexing", "Fitting clusters", "Training"])
def test_a_run_whose_workers_all_die_ends_at_any_step(tmp_path, store, step, monkeypatch):
    fill(tmp_path / "in/a", range(6)), fill(tmp_path / "in/b", range(6, 12))
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **loopback) as cluster:

        def lose_workers():
            cluster.scale(0)
            wait_until(lambda: not cluster.scheduler.workers)

        def progress(label, total):
            if label == step == "Fitting clusters":  # Past the map, which is one task, and into k-means.
                monkeypatch.setattr(stage, "fit_clusters", lambda *given: (lose_workers(), fit_clusters(*given))[1])
            elif label == step:
                lose_workers()
            return no_progress(label, total)

        fit_clusters, settings = stage.fit_clusters, {"dask.wait_seconds": 0.3, "classifier.enabled": True}
        options = {"labels": "folders", "scheduler": cluster.scheduler_address, "progress": progress}
        with pytest.raises(RunError, match=r"no worker for 0\.3 s"):
            build(tmp_path / "in", store, settings=settings, **options)


def test_a_pair_that_crashes_the_comparison_is_set_aside_alone(photos, store, monkeypatch, caplog):
    for seed in range(4):
        write(photos / f"{seed}.png", encoded(picture(50 + seed, (200, 150)), "PNG"))
        write(photos / f"{seed}.jpg", encoded(picture(50 + seed, (200, 150)), quality=90))
    sandboxed = confirming.map_sandboxed

    def crashing(run, seconds, _function, *arguments):
        return sandboxed(run, seconds, "troublesome:compare_but_crash_on_2", *arguments)

    monkeypatch.setattr(confirming, "map_sandboxed", crashing)
    build(photos, store)
    found = {os.path.basename(path) for path in imshard.open(store).duplicates()["path"].to_pylist()}
    assert found == {f"{seed}.{kind}" for seed in (0, 1, 3) for kind in ("png", "jpg")}
    assert "2.png" in caplog.text and "SIGSEGV" in caplog.text
    assert build(None, store).reread == 0


def test_a_store_without_hard_links_is_refused_before_any_work(photos, store, monkeypatch):
    monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError(errno.EPERM, "Operation not permitted")))
    with pytest.raises(StoreError, match="no hard links"):
        build(photos, store, wrap=lambda _: pytest.fail("A stage began."))
    assert not store.exists()


def test_gc_makes_its_own_room_on_a_full_disk(photos, store):
    build(photos, store)
    build(None, store, refit=True)
    files, foretold = len(list(store.rglob("*"))), imshard.gc(store, keep_days=0, dry_run=True)
    with no_room(lambda _: len(list(store.rglob("*"))) > files - 5):
        assert imshard.gc(store, keep_days=0) == foretold and foretold.files > 5
    assert imshard.check(store).damaged == []


@pytest.mark.parametrize("away", ["unreadable", "missing"])
def test_new_settings_are_refused_while_stored_images_cannot_be_read(tmp_path, photos, store, away):
    fill(tmp_path / "mount", [50, 51])
    (photos / "linked").symlink_to(tmp_path / "mount")
    build(photos, store)
    before = column(store, "id")
    unmount = partial((tmp_path / "mount").rename, tmp_path / "away")
    options = {"wrap": after_scan(unmount)} if away == "missing" else unmount() and {}
    with pytest.raises(RunError, match="2 cannot be read"):
        build(None, store, settings=TROUBLESOME, **options)
    assert column(store, "id") == before
    assert build(None, store, settings=TROUBLESOME, allow_deletions=True).indexed == 12
    (tmp_path / "away").rename(tmp_path / "mount")
    build(None, store, settings=TROUBLESOME)
    assert column(store, "id") == before


def test_a_raised_limit_is_acted_on_after_maintenance_and_after_an_outage(tmp_path, photos, store):
    write(tmp_path / "mount/large.jpg", encoded(picture(99, (300, 300))))
    (photos / "linked").symlink_to(tmp_path / "mount")
    build(photos, store, settings={"limits.max_pixels": 10_000})
    config = write(tmp_path / "settings.yaml", b"limits: {max_pixels: 100000}\n")
    maintain(store, config=config, workers=1)
    (tmp_path / "mount").rename(tmp_path / "away")
    build(None, store, config=config)
    assert statuses(store)["large.jpg"] == "too_large"
    (tmp_path / "away").rename(tmp_path / "mount")
    assert (build(None, store, config=config).indexed, statuses(store)) == (13, {})
