"""A program that follows a release's manual still runs."""

import re
from pkgutil import resolve_name

import yaml

from imshard.config.layers import read_layers, resolve
from tests.manual import PAGES, check_settings, examples, pages_in, run_examples


def test_its_examples_run(release, tmp_path):
    """Those that today's manual shows unchanged are run by its own test."""
    current = [examples(page, "sh", "python") for page in PAGES]
    pages = [page for page in pages_in(release) if examples(page, "sh", "python")]
    assert len(pages) > 10
    for page in pages:
        if examples(page, "sh", "python") not in current:
            (tmp_path / page.stem).mkdir()
            run_examples(page, tmp_path / page.stem)


def test_its_settings_are_taken(release, tmp_path):
    for page in pages_in(release):
        check_settings(page, tmp_path)
    every_key = re.sub(r"^#(?=\w+:|  )", "", (release / "config.yaml").read_text(), flags=re.MULTILINE)
    (tmp_path / "config.yaml").write_text(every_key)
    assert resolve(read_layers(file=tmp_path / "config.yaml")).shard_size == yaml.safe_load(every_key)["shard_size"]


def test_its_names_and_deployments_lead_somewhere(release):
    text = "\n".join(file.read_text() for file in [*pages_in(release), release / "deploy/prefect.yaml"])
    names = set(re.findall(r"\bimshard(?:_flows)?(?:\.\w+)+", text)) - {"imshard.descriptors"}  # An entry point.
    assert {"imshard.gallery.Gallery", "imshard_flows.indexing.index_flow"} < names
    for name in names:
        assert resolve_name(name)
