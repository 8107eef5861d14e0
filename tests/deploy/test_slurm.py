"""The Slurm example through the real dask-jobqueue, with an `sbatch` that runs each job on this machine."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import PIXEL_FLAGS, records

DEPLOY = Path(__file__).parents[2] / "deploy"
SBATCH = """#!/bin/sh
script=$(cat "$1")
timeout 300 sh -c "$script" >/dev/null 2>&1 &
echo "Submitted batch job $!"
"""
SCANCEL = '#!/bin/sh\necho "$1" >>"$0.log"\nkill "$1" 2>/dev/null || true\n'


def test_the_slurm_example_submits_workers_and_cancels_them(photos, store, tmp_path):
    jobqueue = pytest.importorskip("dask_jobqueue", reason=".ci/deploy installs it")
    subprocess.run([DEPLOY / "make-secrets", tmp_path / "secrets"], check=True, capture_output=True)
    settings = yaml.safe_load((DEPLOY / "slurm/config.yaml").read_text().replace("/shared/imshard", str(tmp_path)))
    options = settings["dask"]["options"]
    options |= {"cores": 1, "processes": 1, "memory": "4GB"}
    options["scheduler_options"]["host"] = "127.0.0.1"
    options["worker_extra_args"] += ["--host", "127.0.0.1"]
    settings["dask"] |= {"maximum": 1, "wait_seconds": 120}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings | {"sources": [str(photos)]}))
    for name, script in (("sbatch", SBATCH), ("scancel", SCANCEL)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    paths = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(Path(jobqueue.__file__).parents[1])}
    _, _, *command = (DEPLOY / "slurm/index.sbatch").read_text().splitlines()[-1].split()
    (summary,) = records(*command, *PIXEL_FLAGS, cwd=tmp_path, env=os.environ | paths)
    assert summary["indexed"] == 12 and (store / "snapshots").is_dir()
    assert (tmp_path / "scancel.log").read_text().strip()
