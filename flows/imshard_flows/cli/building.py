"""Commands that build a store."""

import shlex
from typing import Annotated, Any

from typer import Argument, Option, echo

import imshard
from imshard_flows import cli
from imshard_flows.cli.options import Json, Shared, Store
from imshard_flows.cli.output import print_record, print_tables
from imshard_flows.cli.progress import show_progress

Profile = Annotated[
    str | None,
    Option(metavar="NAME", help="fast, balanced, best, classic, textures, shapes, glyphs, faces, iris or objects."),
]
Workers = Annotated[int | None, Option(metavar="N", help="Local workers.  [default: one a core]")]
Labels = Annotated[str | None, Option(metavar="folders|FILE", help="Folder names, or a file with path and label.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use an existing Dask cluster.")]
NoPrefect = Annotated[bool, Option("--no-prefect", help="Run the same stages without Prefect.")]
Globs = list[str] | None


def index(
    shared: Shared,
    sources: Annotated[
        list[str] | None, Argument(help="Folders, globs, URLs, lists or archives to add. None: update all.")
    ] = None,
    profile: Profile = None,
    labels: Labels = None,
    objects: Annotated[bool, Option("--objects", help="Index the objects in each picture, each with its box.")] = False,
    include: Annotated[Globs, Option(metavar="GLOB", help="List only the files that match.")] = None,
    exclude: Annotated[Globs, Option(metavar="GLOB", help="Leave out the files and folders that match.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    refit: Annotated[bool, Option("--refit", help="Fit the projection, index and clusters again.")] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed files that have not changed.")] = False,
    allow_deletions: Annotated[
        bool, Option("--allow-deletions", help="Confirm that most of a source is gone.")
    ] = False,
    remove_source: Annotated[list[str] | None, Option(metavar="SOURCE", help="Drop a source and its images.")] = None,
    move_source: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW", help="A source has a new root.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would change, with time and disk.")] = False,
    no_prefect: NoPrefect = False,
) -> None:
    """Build or update the store."""
    flags = {"profile": profile, "labels": labels, "workers": workers, "scheduler": scheduler}
    options: dict[str, Any] = {
        "settings": shared.settings(objects=objects or None, include=include or None, exclude=exclude or None, **flags),
        "config": shared.config,
        "refit": refit,
        "retry_failed": retry_failed,
        "allow_deletions": allow_deletions,
        "remove_sources": remove_source or [],
        "move_sources": dict([move_source]) if move_source else None,
    }
    if dry_run:
        summary = _directly(sources, dry_run=True, **options)
    else:
        summary = (_directly if no_prefect else _as_flow)(sources, **options)
    print_record(summary.model_dump(exclude=None if shared.as_json else {"stages"}), shared.as_json)
    if summary.failed and not shared.as_json and not dry_run:
        echo(f"`imshard errors` says why {summary.failed:,} failed.", err=True)


def demo(
    folder: Annotated[
        str, Option(help="Where the pictures go, and the store unless --store is given.")
    ] = "imshard-demo",
    store: Store = None,
    profile: Profile = None,
    workers: Workers = None,
    no_prefect: NoPrefect = False,
    as_json: Json = False,
) -> None:
    """Index sample pictures, then search them."""
    shown = imshard.demo(
        folder, indexer=_directly if no_prefect else _as_flow, store=store, profile=profile, workers=workers
    )
    echo(
        f"\nIndexed {shown.summary.indexed} pictures. These look most like {shown.query}, which is not one of them:\n",
        err=True,
    )
    print_tables([shown.results], as_json, hide=["query", "id"])
    echo(f"\nOpen {shown.report}, or try: imshard serve --store {shlex.quote(shown.store)}", err=True)


def _directly(sources: list[str] | None, **options: Any) -> "imshard.Summary":
    return imshard.index(sources, progress=show_progress, **options)


def _as_flow(sources: list[str] | None, **options: Any) -> "imshard.Summary":
    return imshard.Summary.model_validate(cli.launching.run_flow("index_flow", sources=sources or None, **options))


COMMANDS = (index, demo)
