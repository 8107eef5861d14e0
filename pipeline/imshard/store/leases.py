"""Leases tell `gc` what a running writer may still use. A lease excludes no other run."""

import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from imshard.store.backends import LocalObjects
from imshard.store.files import Store
from imshard.store.locations import to_native

log = logging.getLogger(__name__)

RENEW_SECONDS = 20
EXPIRY_SECONDS = 600
"""Far above the renewal time, to allow for clocks that disagree."""


class Lease(NamedTuple):
    name: str
    purpose: str
    generation: int
    live: bool


@contextmanager
def hold_lease(store: Store, generation: int, purpose: Literal["run", "gc"] = "run") -> Iterator[None]:
    """Protect snapshot `generation - 1` and every file written since, until the block ends or the process dies."""
    name = f"runs/leases/{purpose}-{generation:08d}-{secrets.token_hex(8)}"
    holder = [socket.gethostname().encode()]
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(RENEW_SECONDS):
            try:
                store.objects.put(name, holder)
            except OSError as error:
                log.warning("Could not renew this run's lease: %s", error)

    renewer = threading.Thread(target=renew, name="imshard-lease", daemon=True)
    renewer.start()
    try:
        with store.access("write", name):
            # A run takes it as it will publish, so that a store that cannot do that is refused before any work.
            store.objects.create(name, holder[0]) if purpose == "run" else store.objects.put(name, holder)
        yield
    finally:
        finished.set()
        renewer.join(timeout=2)
        with suppress(OSError):  # It expires by itself.
            store.objects.delete(name)


@contextmanager
def leaving_no_folder(store: Store) -> Iterator[None]:
    """A first run that is refused, or is a dry one, leaves nothing behind."""
    is_new = not os.path.exists(to_native(store.location))
    try:
        yield
    finally:
        if is_new and isinstance(store.objects, LocalObjects):
            store.objects.remove_if_empty("runs")


def read_leases(store: Store) -> list[Lease]:
    with store.access("list", "runs/leases"):
        entries = list(store.objects.list("runs/leases"))
    return [
        Lease(entry.name, match[1], int(match[2]), time.time() - entry.modified < EXPIRY_SECONDS)
        for entry in entries
        if (match := re.match(r"runs/leases/(\w+)-(\d{8})-", entry.name))
    ]
