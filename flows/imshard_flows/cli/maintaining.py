"""Commands that look after a store. They are safe beside running readers and writers."""

from typing import Annotated

from typer import Argument, Option, echo

import imshard
from imshard_flows.cli.options import Shared
from imshard_flows.cli.output import print_record


def check(
    shared: Shared,
    repair: Annotated[bool, Option("--repair", help="Drop damaged parts, for the next run to make again.")] = False,
) -> None:
    """Verify the checksum of every stored file."""
    report = imshard.check(shared.location, repair=repair)
    print_record(report._asdict(), shared.as_json)
    if report.repaired:
        echo("The damaged parts were dropped. Run `imshard index` to make them again.", err=True)
    report.require_whole("`imshard check --repair`")


def rollback(
    shared: Shared,
    snapshot: Annotated[int | None, Argument(help="Its number.  [default: the one before the newest]")] = None,
) -> None:
    """Return to an earlier snapshot, by publishing its state as a new one."""
    summary = imshard.rollback(shared.location, snapshot)
    print_record(summary.model_dump(include={"snapshot", "listed", "indexed", "failed", "skipped"}), shared.as_json)


def gc(
    shared: Shared,
    keep_days: Annotated[float | None, Option(min=0, help="How long retired files stay.  [default: 7]")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Delete the files that no recent snapshot or running writer uses."""
    kept = {} if keep_days is None else {"keep_days": keep_days}
    print_record(imshard.gc(shared.location, dry_run=dry_run, **kept)._asdict(), shared.as_json)


COMMANDS = (check, rollback, gc)
