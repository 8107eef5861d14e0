"""What a store holds, as plain values."""

from datetime import UTC, datetime
from typing import Any

from imshard.errors import StoreError
from imshard.snapshot.state import State
from imshard.store.records import Snapshot
from imshard.store.snapshots import read_snapshot

HISTORY = 10
_CHANGES = {"indexed", "added", "changed", "moved", "removed", "seconds"}


def status(state: State, snapshot: Snapshot) -> dict[str, Any]:
    manifest, tiers = state.manifest, state.manifest.tiers
    rows = [tier.rows for tier in tiers]
    return {
        **snapshot.summary.model_dump(include={"snapshot", "listed", "indexed", "failed", "skipped"}),
        "store": state.store.location,
        "format": snapshot.format,
        "created": _time(snapshot),
        "bytes": sum({file.name: file.size for file in manifest.files()}.values())
        + sum(page.bytes for page in manifest.pages if page.copies),
        "segments": sum(page.segments for page in manifest.pages),
        "sources": [source.location for source in manifest.sources],
        "profile": snapshot.config["profile"],
        "descriptors": {each.name: each.options for each in manifest.descriptors},
        "dimensions": tiers[0].dimensions if tiers else None,
        "index": max(tiers[0].partitions, key=lambda each: each.rows).kind if tiers else None,
        "recall": round(sum(tier.recall * n for tier, n in zip(tiers, rows, strict=True)) / sum(rows), 4)
        if tiers
        else None,
        "models": {name: model.facts for name, model in manifest.models.items()},
        "history": [
            _entry(state, number) for number in range(max(1, snapshot.number - HISTORY + 1), snapshot.number + 1)
        ],
    }


def _entry(state: State, number: int) -> dict[str, Any]:
    try:
        snapshot = read_snapshot(state.store, number)
    except StoreError:
        return {"snapshot": number, "action": "damaged"}
    changes = snapshot.summary.model_dump(include=_CHANGES)
    return {"snapshot": number, "created": _time(snapshot), "action": snapshot.action, **changes}


def _time(snapshot: Snapshot) -> str:
    return datetime.fromtimestamp(snapshot.created, UTC).isoformat(timespec="seconds")
