"""A store that a release wrote opens whole, gives the same answers, and takes the next night."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import imshard
from tests.released import histories
from tests.released.histories import KINDS, answers
from tests.support import column


@pytest.fixture(scope="module")
def written(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    paths = os.pathsep.join(map(str, [release / "pipeline", release / "flows", Path(__file__).parents[2]]))
    command = [sys.executable, histories.__file__, release]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def assert_holds(new, old):
    """Later versions may add fields, and round differently."""
    if isinstance(old, dict):
        for name in old:
            assert_holds(new[name], old[name])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old or (isinstance(old, float) and new == pytest.approx(old, abs=1e-4, nan_ok=True))


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_the_same_answers(written, kind):
    told = pickle.loads((written / kind / "answers.pickle").read_bytes())
    assert told[None]["stored"] and {row["label"] for row in told[None]["images"]} >= {"a", "b"}
    assert told[None]["status"][0]["index"].startswith("inverted lists") == (kind == "vectors")
    assert len(told[None]["duplicates"]) == 2 or kind != "images"
    assert imshard.check(written / kind / "store").damaged == []
    for snapshot, old in told.items():
        assert_holds(answers(written / kind / "store", snapshot), old)


@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_the_next_night_without_extracting_again(written, kind, tmp_path):
    store = shutil.copytree(written / kind / "store", tmp_path / "store")
    before = {name: column(store, name) for name in ("id", "label")}
    copies = imshard.open(store).duplicates()["id"].to_pylist()
    quiet = imshard.index(store=store, workers=1)
    assert (quiet.decoded, quiet.added, quiet.removed, quiet.refit) == (0, 0, 0, None)
    assert imshard.open(store).duplicates()["id"].to_pylist() == copies

    (tmp_path / "more").mkdir()
    KINDS[kind][0](tmp_path / "more", 2)
    night = imshard.index(tmp_path / "more", store=store, workers=1)
    assert night.indexed - quiet.indexed == night.added > 0 and night.decoded in (0, night.added)
    imshard.gc(store, keep_days=0)
    for name, old in before.items():
        assert column(store, name).items() >= old.items()
    assert imshard.check(store).damaged == [] and len(imshard.open(store).predict()) == night.indexed
