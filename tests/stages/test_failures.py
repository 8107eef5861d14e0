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
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import troublesome
from PIL import Image

import imshard
from imshard.errors import RunError, StoreError
from imshard.store.objects import LocalObjects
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


@pytest.mark.parametrize("where", ["plan.parquet", "vectors", "indexes/", "clusters", "manifest.json", "snapshots/"])
def test_a_full_disk_at_any_stage_leaves_the_last_snapshot(photos, store, monkeypatch, where):
    build(photos, store)
    fill(photos, [30])
    stage = LocalObjects._stage

    def full(self, name, chunks):
        if where in name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return stage(self, name, chunks)

    with monkeypatch.context() as patched, pytest.raises(StoreError, match="No space left"):
        patched.setattr(LocalObjects, "_stage", full)
        build(None, store)
    assert (len(imshard.open(store)), imshard.check(store).damaged) == (12, [])
    assert build(None, store).decoded == (where == "plan.parquet")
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
                    urllib.request.Request(endpoint + self.path, headers=self.headers)
                ) as answer:
                    status, headers, body = answer.status, answer.headers, answer.read()
            self.send_response(status)
            for name in {"ETag", "Last-Modified"} & set(headers):
                self.send_header(name, headers[name])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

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
