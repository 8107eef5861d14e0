"""Run a flow from a command, on the user's Prefect server or on one of its own."""

import os
from importlib import import_module
from typing import Any

import imshard_flows
from imshard.errors import RunError

_QUIET_PREFECT = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "PREFECT_CLIENT_MAX_RETRIES": "1"}


def run_flow(name: str, /, **options: Any) -> dict[str, Any]:
    """The result of the flow that `imshard_flows` exports under this name."""
    for variable, value in _QUIET_PREFECT.items():
        os.environ.setdefault(variable, value)
    from imshard_flows.cli.progress import show_progress
    from imshard_flows.embedded import prefect_server, require_server

    def prepare() -> None:
        from imshard.configure import read_layers, resolve

        resolve(read_layers(options.get("settings", {}), options.get("config")))  # A typing slip need not wait.
        getattr(imshard_flows, name)
        import_module("distributed")

    with prefect_server(prepare):
        from httpx import HTTPError

        from imshard_flows.stage_tasks import display

        require_server("Start it, or pass --no-prefect.")
        display.set(show_progress)
        try:
            return dict(getattr(imshard_flows, name)(**options))
        except HTTPError as error:
            raise RunError(
                f"Prefect's server failed: {error}. `imshard status` shows whether the run was published."
            ) from None
