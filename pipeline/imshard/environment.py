"""What imshard takes from, and sets in, the process environment."""

import os
import sys
from pathlib import Path

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def disable_telemetry() -> None:
    """Opt out of the telemetry of Prefect, ONNX Runtime and Hugging Face, which read these at import."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def cache_folder() -> Path:
    """The folder for whatever can be made again: built networks and copies of remote stores."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "imshard"


def load_arrow_alone() -> None:
    """Keep Arrow from importing pandas, which takes half a second. Only for processes that are imshard's own.

    Arrow looks for pandas once, when it makes its first array. Whatever imports pandas later still gets it.
    """
    import pyarrow

    sys.meta_path.insert(0, _NoPandas)
    try:
        pyarrow.array([0]).to_numpy()
    finally:
        sys.meta_path.remove(_NoPandas)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
