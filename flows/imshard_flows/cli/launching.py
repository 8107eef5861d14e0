"""Run a flow from a command, on the user's Prefect server or on one of its own."""

import os
from importlib import import_module
from typing import Any

import imshard_flows
from imshard import config
from imshard_flows.cli.progress import show_progress
from imshard_flows.embedded import prefect_server

_QUIET_PREFECT = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "PREFECT_CLIENT_MAX_RETRIES": "1"}


def run_flow(name: str, /, **options: Any) -> dict[str, Any]:
    """The result of the flow that `imshard_flows` exports under this name."""
    for variable, value in _QUIET_PREFECT.items():
        os.environ.setdefault(variable, value)

    def prepare() -> None:
        config.resolve(config.read_layers(options.get("settings", {}), options.get("config")))  # Slips need not wait.
        getattr(imshard_flows, name)
        import_module("distributed")

    with prefect_server(prepare), imshard_flows.connection.failures_explained():
        imshard_flows.connection.require_server("Start it, or pass --no-prefect.")
        imshard_flows.stage_tasks.display.set(show_progress)
        return dict(getattr(imshard_flows, name)(**options))
