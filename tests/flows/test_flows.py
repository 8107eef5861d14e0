import json
import logging

import pytest
from prefect.client.schemas.filters import FlowRunFilter, LogFilter

import imshard
from imshard import run
from imshard.errors import RunError, StoreError
from imshard_flows import index_flow, maintenance_flow, reporting, stage_tasks
from tests.support import (
    PIXELS,
    assert_each_finds_itself,
    build,
    contents,
    fill,
    manifest_of,
    segments_in,
    wait_until,
    write,
)


def tasks_of(api, state):
    ours = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})
    return sorted(api.read_task_runs(flow_run_filter=ours), key=lambda task: task.start_time)


def outcomes(api, state):
    return [(task.name.split("-")[0], task.state_name) for task in tasks_of(api, state)]


def artifacts_of(api, state):
    return api.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [state.state_details.flow_run_id]}))


def index(sources, store):
    return index_flow(sources, store=store, workers=1, settings=PIXELS, return_state=True)


def test_a_run_shows_a_task_a_stage_with_progress_a_summary_and_the_failed_files(api, photos, store, monkeypatch):
    monkeypatch.setattr(reporting, "UPDATE_SECONDS", 0)
    write(photos / "empty.jpg", b"")
    write(photos / "notes.txt", b"skipped, and so not a failure")
    state = index(photos, store)
    assert state.is_completed() and state.result()["indexed"] == 12
    assert outcomes(api, state) == [(stage.__name__, "Completed") for stage in run.STAGES]
    artifacts = artifacts_of(api, state)
    tables = {each.key: json.loads(each.data) for each in artifacts if each.type == "table"}
    assert (tables["imshard-summary"][0]["indexed"], tables["imshard-summary"][0]["failed"]) == (12, 1)
    assert [row["path"] for row in tables["imshard-failed-files"]] == [str(photos / "empty.jpg")]
    bars = {each.description.split(":")[0]: each for each in artifacts if each.type == "progress"}
    assert (bars["Extracting"].data, bars["Extracting"].task_run_id) == (100, tasks_of(api, state)[1].id)


def test_a_refused_run_is_a_failed_flow_run_and_is_not_retried(api, photos, store):
    build(photos, store)
    for photo in photos.iterdir():
        photo.unlink()
    state = index(None, store)
    assert state.is_failed() and "Refused" in api.read_flow_run(state.state_details.flow_run_id).state.message
    assert [(task.state_name, task.run_count) for task in tasks_of(api, state)] == [("Failed", 1)]
    with pytest.raises(RunError, match="allow-deletions"):
        state.result()
    assert len(imshard.open(store)) == 12


def test_a_stage_that_loses_its_connection_is_retried_and_its_warnings_are_shown(api, photos, store, monkeypatch):
    outages = [ConnectionError("reset")]

    def flaky(job, draft):
        if outages:
            job.workers.call(lambda: logging.getLogger("imshard.test").warning("From one of Dask's threads"))
            raise StoreError("Cannot read") from outages.pop()
        return draft

    monkeypatch.setattr(run, "STAGES", (flaky, *run.STAGES))
    monkeypatch.setattr(stage_tasks, "RETRY_SECONDS", [0.0])
    state = index(photos, store)
    assert state.is_completed() and tasks_of(api, state)[0].run_count == 2
    ours = LogFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
    wait_until(lambda: "From one of Dask's threads" in [each.message for each in api.read_logs(ours)], 20)


@pytest.mark.parametrize("flow", [index_flow, maintenance_flow])
def test_every_parameter_has_a_type_for_the_form(flow):
    assert not flow.parameters.required
    for schema in flow.parameters.properties.values():
        assert all("type" in choice for choice in schema.get("anyOf", [schema]))


def test_maintenance_merges_small_segments_and_frees_the_old_ones_without_the_sources(api, photos, store):
    build(photos, store)
    fill(photos, [50])
    build(None, store)
    before = contents(store)
    photos.rename(photos.with_name("offline"))
    state = maintenance_flow(store, keep_days=0, workers=1, return_state=True)
    photos.with_name("offline").rename(photos)
    assert outcomes(api, state) == [("check", "Completed"), ("compact", "Completed"), ("gc", "Completed")]
    assert len(segments_in(store)) == 1 and state.result()["freed_files"] > 0
    assert contents(store) == before and imshard.check(store).damaged == []
    assert_each_finds_itself(store, photos)
    assert maintenance_flow(store, workers=1)["snapshot"] == state.result()["snapshot"] == 3


def test_damage_fails_maintenance_unless_it_may_repair(api, photos, store):
    build(photos, store)
    before, manifest = contents(store), manifest_of(store)
    (store / segments_in(store)[0].arrays[manifest.descriptors[0].key].chunk.name).write_bytes(b"damaged")
    state = maintenance_flow(store, keep_days=0, return_state=True)
    assert state.is_failed() and outcomes(api, state) == [("check", "Failed")]
    assert maintenance_flow(store, repair=True, workers=1)["repaired_files"] == 1
    assert contents(store) == before
