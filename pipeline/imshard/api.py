"""Open and maintain a store. With no store named, the settings say which, as on the command line."""

import os
from collections.abc import Sequence

from imshard import config
from imshard.collection import Collection
from imshard.store import maintenance
from imshard.store.files import Store
from imshard.store.records import Summary

Location = str | os.PathLike[str] | None


def open(store: Location = None, *, snapshot: int | None = None) -> Collection:
    """The newest snapshot of a store, or the one with the given number."""
    return Collection(store_location(store), snapshot=snapshot)


def check(store: Location = None, *, repair: bool = False) -> maintenance.Checked:
    """Verify every file of the newest snapshot. `repair` drops damaged parts, for the next run to make again."""
    return maintenance.check(Store(store_location(store)), repair=repair)


def rollback(store: Location = None, snapshot: int | None = None) -> Summary:
    """Publish an earlier snapshot's state as a new one: by default, the one before the newest."""
    return maintenance.rollback(Store(store_location(store)), snapshot).summary


def gc(
    store: Location = None, *, keep_days: float = maintenance.KEEP_DAYS, dry_run: bool = False
) -> maintenance.Collected:
    """Delete the files that no running writer needs, and that no snapshot has used for `keep_days`."""
    return maintenance.collect_garbage(Store(store_location(store)), keep_days=keep_days, dry_run=dry_run)


def store_location(store: Location, file: Location = None, assignments: Sequence[str] | None = None) -> str:
    """A store that is named needs no settings, which take time to load."""
    if store is not None and not file and not assignments:
        return os.fspath(store)
    return config.resolve(config.read_layers(config.parse_assignments(assignments or ()), file, store=store)).store
