"""Commands that look after a store. They are safe beside running readers and writers."""

from typing import Annotated

from typer import Argument, Option, echo

import imshard
from imshard.errors import StoreError
from imshard_flows.cli.options import Assignments, ConfigFile, Json, Store
from imshard_flows.cli.output import print_record


def check(
    repair: Annotated[bool, Option("--repair", help="Drop damaged parts, for the next run to make again.")] = False,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Verify the checksum of every stored file."""
    report = imshard.check(imshard.api.store_location(store, config, assignments), repair=repair)
    print_record(report._asdict(), as_json)
    if report.repaired:
        echo("The damaged parts were dropped. Run `imshard index` to make them again.", err=True)
    elif report.damaged:
        raise StoreError(
            f"{report.damaged[0]} is missing or damaged ({len(report.damaged)} in all). "
            "Restore from a backup, or run `imshard check --repair`."
        )


def rollback(
    snapshot: Annotated[int | None, Argument(help="Its number.  [default: the one before the newest]")] = None,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Return to an earlier snapshot, by publishing its state as a new one."""
    summary = imshard.rollback(imshard.api.store_location(store, config, assignments), snapshot)
    print_record(summary.model_dump(include={"snapshot", "listed", "indexed", "failed", "skipped"}), as_json)


def gc(
    keep_days: Annotated[float | None, Option(min=0, help="How long retired files stay.  [default: 7]")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them.")] = False,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Delete the files that no recent snapshot or running writer uses."""
    kept = {} if keep_days is None else {"keep_days": keep_days}
    print_record(
        imshard.gc(imshard.api.store_location(store, config, assignments), dry_run=dry_run, **kept)._asdict(), as_json
    )


COMMANDS = (check, rollback, gc)
