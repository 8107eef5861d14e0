"""Commands that only read. They start neither Prefect nor Dask."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from imshard_flows.cli.options import Assignments, ConfigFile, Json, Store, Where, store_location
from imshard_flows.cli.output import print_record, print_rows, print_tables

if TYPE_CHECKING:
    from imshard.collection import Collection


def open_collection(store: str | None, config: str | None, assignments: list[str] | None) -> "Collection":
    from imshard.collection import Collection

    return Collection(store_location(store, config, assignments))


def search(
    images: Annotated[list[str], Argument(help="Pictures, folders of them, or ids of stored ones.")],
    k: Annotated[int, Option("-k", min=1, help="Results for each query.")] = 10,
    where: Where = None,
    exact: Annotated[bool, Option("--exact", help="Compare with every image instead of using the index.")] = False,
    no_rerank: Annotated[bool, Option("--no-rerank", help="Order by plain cosine.")] = False,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Find similar images."""
    collection = open_collection(store, config, assignments)
    results = collection.search_batches(images, k, where=where, exact=exact, rerank=not no_rerank)
    alone = len(images) == 1 and os.path.isfile(images[0])
    print_tables(results, as_json, hide=["query"] if alone else [], empty="No image matches.")


def status(
    store: Store = None, config: ConfigFile = None, assignments: Assignments = None, as_json: Json = False
) -> None:
    """Show counts, size, models and history."""
    facts = open_collection(store, config, assignments).status()
    if as_json:
        print_record(facts, as_json)
        return
    history = facts.pop("history")
    facts["descriptors"] = [options.get("model") or name for name, options in facts["descriptors"].items()]
    for name, model in facts.pop("models").items():
        facts[name] = {key: value for key, value in model.items() if key != "epoch"}
    print_record(facts, as_json)
    echo()
    print_rows(history)


def errors(
    store: Store = None, config: ConfigFile = None, assignments: Assignments = None, as_json: Json = False
) -> None:
    """List each file that is not indexed, and why."""
    print_tables([open_collection(store, config, assignments).errors()], as_json, empty="Every listed file is indexed.")


def clusters(
    examples: Annotated[int, Option(min=1, help="Typical images for each cluster.")] = 2,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """List the clusters, with their size, spread and typical images."""
    print_tables([open_collection(store, config, assignments).clusters(examples=examples)], as_json)


def export(
    file: Annotated[str, Argument(help="A .parquet or .csv file.")],
    vectors: Annotated[bool, Option("--vectors", help="Add each image's vector.")] = False,
    where: Where = None,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Write one row for each image."""
    rows = open_collection(store, config, assignments).export(file, vectors=vectors, where=where)
    print_record({"file": file, "rows": rows}, as_json)


COMMANDS = (search, status, errors, clusters, export)
