"""Serve the index flow on a cron schedule, from this process."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from zoneinfo import available_timezones

from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from imshard.config.checking import nearest
from imshard.config.layers import read_layers, resolve
from imshard.errors import UsageError
from imshard.features import create_descriptor
from imshard.store.files import Store
from imshard.store.locations import absolute
from imshard.store.records import fingerprint
from imshard.store.snapshots import latest_snapshot
from imshard_flows.indexing import index_flow


class Planned(NamedTuple):
    when: Schedule
    store: str
    parameters: dict[str, Any]
    """Of the index flow."""


def plan_schedule(cron: str, timezone: str, settings: Mapping[str, Any], file: str | None) -> Planned:
    """Refuse now what would otherwise fail in the night. The settings file is read again by every run."""
    if timezone not in (zones := sorted({"UTC", *available_timezones()})):
        hint = nearest(timezone, zones)
        raise UsageError(f"Unknown time zone '{timezone}'. {hint if len(hint) < 80 else 'Give one like Asia/Tokyo.'}")
    try:
        when = Cron(cron, timezone=timezone)
    except ValueError:
        raise UsageError(
            f"--cron takes minute, hour, day, month and weekday, as in '0 2 * * *', not '{cron}'."
        ) from None
    layers = read_layers(settings, file)
    store = absolute(resolve(layers).store)
    base = latest_snapshot(Store(store))
    config = resolve(layers, base.config if base else None)
    if not config.sources and base is None:
        raise UsageError(f"There is no store at {store} yet. Name a source: imshard schedule SOURCE --cron C")
    for name, options in (*config.descriptors.items(), *config.teacher.items()):
        create_descriptor(name, options)
    return Planned(when, store, _parameters(settings, store, file))


def _parameters(settings: Mapping[str, Any], store: str, file: str | None) -> dict[str, Any]:
    """Whatever the flow has a parameter for goes there, so that Prefect's form shows it."""
    given = resolve([dict(settings)])
    own = given.model_dump(include={"profile", "labels", "workers", "scheduler"} & set(settings))
    if "sources" in settings:
        own["sources"] = [absolute(source) for source in given.sources]
    rest = {key: value for key, value in settings.items() if key not in (*own, "store")}
    return own | {"store": store, "settings": rest, "config": file and os.path.abspath(file)}


def serve_schedule(planned: Planned, announce: Callable[[str, str | None], None]) -> None:
    """Run until interrupted, then pause the schedule. `announce` gets the deployment's name and its page."""
    # One deployment a store, so that its limit also holds between two of these commands.
    name = f"{re.sub(r'[^A-Za-z0-9]+', '-', planned.store.rpartition('/')[2])}-{fingerprint(planned.store)[:6]}"
    deployment: Any = index_flow.to_deployment(
        name,
        schedule=planned.when,
        parameters=planned.parameters,
        # A run that comes due during another is cancelled, not queued: the next one sees the same changes.
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    runner = Runner(name=name, pause_on_shutdown=True)
    identifier = runner.add_deployment(deployment)
    ui = get_current_settings().ui_url
    announce(deployment.full_name, ui and f"{ui}/deployments/deployment/{identifier}")
    with suppress(KeyboardInterrupt):
        asyncio.run(runner.start())
