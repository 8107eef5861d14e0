"""The numbered states of a store. Publishing one is a single create-if-absent."""

import json
import re
import time
from typing import Any

from imshard.errors import StoreError, UsageError
from imshard.store.files import Store
from imshard.store.pages import sealed
from imshard.store.records import FORMAT, Manifest, Snapshot, Summary, fingerprint


def snapshot_numbers(store: Store) -> list[int]:
    with store.access("list", "snapshots"):
        matches = [re.fullmatch(r"snapshots/(\d{8})\.json", entry.name) for entry in store.objects.list("snapshots")]
    return sorted(int(match[1]) for match in matches if match)


def latest_snapshot(store: Store) -> Snapshot | None:
    numbers = snapshot_numbers(store)
    return read_snapshot(store, numbers[-1]) if numbers else None


def require_snapshots(store: Store) -> list[int]:
    if numbers := snapshot_numbers(store):
        return numbers
    raise StoreError(f"There is no store at {store.location}. Build one with `imshard index SOURCE`, or pass --store.")


def require_snapshot(store: Store, number: int | None = None) -> Snapshot:
    """The snapshot with this number, or else the newest."""
    numbers = require_snapshots(store)
    if number is not None and number not in numbers:
        raise UsageError(f"There is no snapshot {number}: this store has 1 to {numbers[-1]}.")
    return read_snapshot(store, number or numbers[-1])


def read_snapshot(store: Store, number: int) -> Snapshot:
    name = _name(number)
    with store.access("read", name):
        content = store.objects.get(name)
    try:
        document = json.loads(content)
        if document["format"] > FORMAT:
            raise StoreError(
                f"{store.location}/{name} has format {document['format']}, and this imshard reads up to {FORMAT}. "
                "Upgrade imshard."
            )
        whole = document["checksum"] == fingerprint(document["snapshot"]) and document["snapshot"]["number"] == number
    except (ValueError, KeyError, TypeError):
        whole = False
    if not whole:
        raise StoreError(f"{store.location}/{name} is damaged. Restore it from a backup, or run `imshard rollback`.")
    return Snapshot.model_validate(document["snapshot"] | {"format": document["format"]})


def read_manifest(store: Store, snapshot: Snapshot) -> Manifest:
    return Manifest.model_validate(json.loads(store.read(snapshot.manifest)))


def publish(
    store: Store,
    number: int,
    manifest: Manifest,
    *,
    action: str,
    config: dict[str, Any],
    summary: Summary,
    labels: str | None = None,
) -> Snapshot | None:
    """Make `manifest` the state of the store, or return None if another writer took that number first."""
    manifest = manifest.replace(pages=sealed(store, number, manifest.pages))
    content = json.dumps(manifest.document(), separators=(",", ":")).encode()
    snapshot = Snapshot(
        number=number,
        created=time.time(),
        action=action,
        config=config,
        labels=labels,
        summary=totalled(summary, manifest).replace(snapshot=number),
        manifest=store.write(f"{store.new_folder('tables', number)}/manifest.json", [content]),
    )
    body = snapshot.model_dump(mode="json")
    document = json.dumps({"format": FORMAT, "checksum": fingerprint(body), "snapshot": body}, indent=1)
    with store.access("write", _name(number)):
        return snapshot if store.objects.create(_name(number), document.encode()) else None


def totalled(summary: Summary, manifest: Manifest) -> Summary:
    """The summary with the collection's totals filled in."""
    totals = ("listed", "indexed", "failed", "skipped")
    return summary.replace(**{name: sum(getattr(each, name) for each in manifest.pages) for name in totals})


def _name(number: int) -> str:
    return f"snapshots/{number:08d}.json"
