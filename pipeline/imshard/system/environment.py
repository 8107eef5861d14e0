"""What imshard takes from, and sets in, the process environment."""

import os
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
