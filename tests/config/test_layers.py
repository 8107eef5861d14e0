import re
from pathlib import Path

import pytest
import yaml

from imshard.config import Config
from imshard.config.checking import keys_of
from imshard.config.layers import parse_assignments, profile_names, read_layers, resolve
from imshard.errors import UsageError
from imshard.features import create_descriptor

EXAMPLE = Path(__file__).parents[2] / "config.yaml"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(*assignments, stored=None):
    return resolve(read_layers(parse_assignments(assignments)), stored and stored.recorded())


def test_flags_beat_variables_beat_the_file_beats_the_store(monkeypatch):
    stored = settings("projection.dimensions=11")
    assert settings(stored=stored).projection.dimensions == 11
    Path("config.yaml").write_text("projection:\n  dimensions: 22\n")
    assert settings(stored=stored).projection.dimensions == 22
    monkeypatch.setenv("IMSHARD_PROJECTION__DIMENSIONS", "33")
    assert settings(stored=stored).projection.dimensions == 33
    assert settings("projection.dimensions=44", stored=stored).projection.dimensions == 44


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("projection.dimension=3", "Did you mean 'projection.dimensions'"),
        ("projectoin.dimensions=3", "Did you mean 'projection.dimensions'"),
        ("workers=many", "'workers' cannot be 'many'"),
        ("profile=fats", "Did you mean 'fast'"),
        ("descriptors=[1]", "takes names"),
        ("include=[a", "not valid YAML"),
        ("workers", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        settings(assignment)


def test_another_programs_config_file_is_left_alone():
    Path("config.yaml").write_text("seed: 5\nmodel: !!python/name:x\nlearning_rate: 0.1\n")
    assert settings().seed == 0
    Path("config.yaml").write_text("seed: 5\nprofile: fast\nwrokers: 2\n")
    with pytest.raises(UsageError, match="Did you mean 'workers'"):
        settings()


def test_switching_profile_drops_the_old_bundle_and_keeps_the_users_own():
    glyphs = settings("profile=glyphs", "seed=7")
    assert settings("profile=fast", stored=glyphs).recorded() == settings("profile=fast", "seed=7").recorded()
    local = settings("profile=fast", "descriptors.mobilenet.model=/models/small")
    balanced = settings("profile=balanced", stored=local)
    assert (balanced.descriptors["mobilenet"]["model"], list(balanced.teacher)) == ("/models/small", ["dinov2"])
    assert settings("profile=fast", stored=balanced).teacher == {}


def test_descriptors_are_replaced_as_a_set_and_changed_by_key():
    chosen = settings("descriptors=hog,lbp")
    assert (list(chosen.descriptors), chosen.teacher) == (["hog", "lbp"], {})
    changed = settings("descriptors.hog=null", "descriptors.pixels.weight=2", stored=chosen)
    assert changed.descriptors == {"lbp": {}, "pixels": {"weight": "2"}}


@pytest.mark.parametrize("profile", profile_names())
def test_every_profile_names_real_descriptors(profile):
    config = settings(f"profile={profile}")
    assert all(
        create_descriptor(name, options).weight > 0 for name, options in (config.descriptors | config.teacher).items()
    )


def test_the_example_file_shows_every_key_with_its_default():
    text = EXAMPLE.read_text()
    assert yaml.safe_load(text) is None
    Path("config.yaml").write_text(re.sub(r"(?m)^#(?! )", "", re.sub(r"(?m)^#(?=  +\w+:)", "", text)))
    shown = yaml.safe_load(Path("config.yaml").read_text())
    for key in keys_of(Config):
        section, _, inner = key.partition(".")
        assert section in shown and (not inner or inner in shown[section]), key
    assert settings() == resolve([])
