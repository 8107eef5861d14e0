"""The command that keeps a store up to date on a schedule."""

from typing import Annotated

from typer import Argument, Option, echo

import imshard_flows
from imshard_flows.cli.building import Profile, Workers
from imshard_flows.cli.options import Shared
from imshard_flows.cli.output import print_record


def schedule(
    shared: Shared,
    cron: Annotated[str, Option(metavar="C", help='When to run, such as "0 2 * * *" for 02:00 each night.')],
    sources: Annotated[list[str] | None, Argument(help="Sources to add. None: update all.")] = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="Whose clock, such as Europe/Paris.")] = "UTC",
    profile: Profile = None,
    labels: Annotated[str | None, Option(metavar="folders|FILE", help="As for index.")] = None,
    workers: Workers = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use an existing Dask cluster.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="For Prefect's UI, if no server is configured. 0: any.")] = 0,
) -> None:
    """Run `index` on a schedule, until stopped. Runs never overlap."""
    flags = {"profile": profile, "labels": labels, "workers": workers, "scheduler": scheduler}
    planned = imshard_flows.schedules.plan_schedule(
        cron, timezone, shared.settings(sources=sources or None, **flags), shared.config
    )
    with imshard_flows.embedded.prefect_server(lambda: imshard_flows.index_flow, ui_port=port) as started:
        imshard_flows.connection.require_server("Start it, or unset PREFECT_API_URL to have one started.")

        def announce(deployment: str, configured_ui: str | None) -> None:
            shown = {"deployment": deployment, "store": planned.store, "cron": cron, "timezone": timezone}
            print_record(shown | {"ui": started.address if started else configured_ui}, shared.as_json)
            echo(nl=False)  # Flushes, for whoever reads a pipe.
            if started:
                echo(f"Sign in to the UI with {started.password}", err=True)

        imshard_flows.schedules.serve_schedule(planned, announce)


COMMANDS = (schedule,)
