"""Commands that only read. They start neither Prefect nor Dask."""

import os
from typing import Annotated, Any

from typer import Argument, Option, echo

import imshard
from imshard.errors import UsageError
from imshard_flows.cli.options import Assignments, ConfigFile, Json, Store, Where
from imshard_flows.cli.output import print_record, print_rows, print_tables
from imshard_flows.cli.scores import print_classifier


def open_collection(store: str | None, config: str | None, assignments: list[str] | None) -> "imshard.Collection":
    return imshard.Collection(imshard.api.store_location(store, config, assignments), config=config)


def search(
    images: Annotated[list[str] | None, Argument(help="Pictures, folders of them, or ids of stored ones.")] = None,
    k: Annotated[int, Option("-k", min=1, help="Results for each query.")] = 10,
    where: Where = None,
    like: Annotated[list[str] | None, Option(metavar="IMAGE", help="A result that was relevant.")] = None,
    unlike: Annotated[list[str] | None, Option(metavar="IMAGE", help="A result that was not.")] = None,
    feedback: Annotated[str | None, Option(metavar="METHOD", help="svm (the default), movement or mixture.")] = None,
    region: Annotated[str | None, Option(metavar="X,Y,W,H", help="Search for this part of the picture.")] = None,
    exact: Annotated[bool, Option("--exact", help="Compare with every image instead of using the index.")] = False,
    false_match_rate: Annotated[float | None, Option(metavar="RATE", help="For irises and faces.")] = None,
    no_rerank: Annotated[bool, Option("--no-rerank", help="Order by plain cosine.")] = False,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Find similar images."""
    if not images and not like:
        raise UsageError("Name a picture to search for: imshard search IMAGE")
    marks: dict[str, Any] = {"like": like or (), "unlike": unlike or (), "feedback": feedback}
    results = open_collection(store, config, assignments).search_batches(
        images or (),
        k,
        where=where,
        region=region,
        exact=exact,
        rerank=not no_rerank,
        false_match_rate=false_match_rate,
        **marks,
    )
    alone = not images or (len(images) == 1 and os.path.isfile(images[0]))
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
        facts[name] = {key: value for key, value in model.items() if key not in ("epoch", "next_id")}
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


def outliers(
    count: Annotated[int, Option("-k", min=1, help="How many.")] = 20,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """List the most unusual images, with reasons."""
    print_tables([open_collection(store, config, assignments).outliers(count)], as_json, hide=["id"])


def duplicates(
    similar: Annotated[
        float | None, Option(metavar="COSINE", help="Also group images this close, such as 0.9.")
    ] = None,
    across: Annotated[str | None, Option(metavar="SQL", help="Only groups on both sides of this condition.")] = None,
    distinct: Annotated[
        tuple[str, str] | None, Option("--not-duplicate", metavar="A B", help="Remember that these two differ.")
    ] = None,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """List each image that has a copy, and which one to keep."""
    collection = open_collection(store, config, assignments)
    if distinct:
        collection.mark_distinct(*distinct)
    groups = collection.duplicates(similar=similar, across=across)
    print_tables([groups], as_json, hide=["id"], empty="No duplicates.")


def evaluate(
    k: Annotated[int, Option("-k", min=1, help="Results that are judged for each query.")] = 100,
    queries: Annotated[int, Option(min=1, help="Labelled images that are searched for, at most.")] = 5000,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Measure the index, search, clusters and classifier on your own data."""
    report = open_collection(store, config, assignments).evaluate(k=k, queries=queries)
    classifier = None if as_json else report.pop("classifier")
    curve = None if as_json else report.pop("det", None)
    print_record(report, as_json)
    if curve:
        echo()
        print_rows(curve)
    if classifier:
        echo("\nThe classifier, on held-out images")
        print_classifier(classifier)
    if "map" not in report:
        echo("To measure search, label some images: imshard index --labels folders|FILE", err=True)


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


COMMANDS = (search, status, errors, clusters, outliers, duplicates, evaluate, export)
