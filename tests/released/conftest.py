import io
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASES = {"format 1": "b68a66e"}


@pytest.fixture(scope="session", params=RELEASES.values(), ids=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the files of a released commit."""
    archive = subprocess.run(["git", "archive", request.param], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.fail(f"These tests need the history that holds {request.param}. Run `git fetch --unshallow`.")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
