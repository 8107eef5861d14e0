"""Open and maintain a store. With no store named, the settings say which, as on the command line."""

import os

from imshard.collection import Collection
from imshard.store import maintenance
from imshard.store.files import Store
from imshard.store.records import Summary

Location = str | os.PathLike[str] | None


def open(store: Location = None, *, snapshot: int | None = None) -> Collection:
    """The newest snapshot of a store, or the one with the given number."""
    return Collection(_location(store), snapshot=snapshot)


def check(store: Location = None, *, repair: bool = False) -> maintenance.Checked:
    """Verify every file of the newest snapshot. `repair` drops damaged parts, for the next run to make again."""
    return maintenance.check(Store(_location(store)), repair=repair)


def rollback(store: Location = None, snapshot: int | None = None) -> Summary:
    """Publish an earlier snapshot's state as a new one: by default, the one before the newest."""
    return maintenance.rollback(Store(_location(store)), snapshot).summary


def gc(
    store: Location = None, *, keep_days: float = maintenance.KEEP_DAYS, dry_run: bool = False
) -> maintenance.Collected:
    """Delete the files that no running writer needs, and that no snapshot has used for `keep_days`."""
    return maintenance.collect_garbage(Store(_location(store)), keep_days=keep_days, dry_run=dry_run)


def _location(store: Location) -> str:
    if store is not None:
        return os.fspath(store)
    from imshard.configure import read_layers, resolve

    return resolve(read_layers()).store
