"""Commands that only read. They start neither Prefect nor Dask."""

import os
from typing import Annotated, Any

from typer import Argument, Option, echo

from imshard.errors import UsageError
from imshard_flows.cli.options import Shared, Where
from imshard_flows.cli.output import print_record, print_rows, print_tables
from imshard_flows.cli.scores import print_classifier


def search(
    shared: Shared,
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
) -> None:
    """Find similar images."""
    if not images and not like:
        raise UsageError("Name a picture to search for: imshard search IMAGE")
    marks: dict[str, Any] = {"like": like or (), "unlike": unlike or (), "feedback": feedback}
    results = shared.open().search_batches(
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
    print_tables(results, shared.as_json, hide=["query"] if alone else [], empty="No image matches.")


def status(
    shared: Shared,
) -> None:
    """Show counts, size, models and history."""
    facts = shared.open().status()
    if shared.as_json:
        print_record(facts, shared.as_json)
        return
    history = facts.pop("history")
    facts["descriptors"] = [options.get("model") or name for name, options in facts["descriptors"].items()]
    for name, model in facts.pop("models").items():
        facts[name] = {key: value for key, value in model.items() if key not in ("epoch", "next_id")}
    print_record(facts, shared.as_json)
    echo()
    print_rows(history)


def errors(
    shared: Shared,
) -> None:
    """List each file that is not indexed, and why."""
    print_tables([shared.open().errors()], shared.as_json, empty="Every listed file is indexed.")


def clusters(
    shared: Shared, examples: Annotated[int, Option(min=1, help="Typical images for each cluster.")] = 2
) -> None:
    """List the clusters, with their size, spread and typical images."""
    print_tables([shared.open().clusters(examples=examples)], shared.as_json)


def outliers(shared: Shared, count: Annotated[int, Option("-k", min=1, help="How many.")] = 20) -> None:
    """List the most unusual images, with reasons."""
    print_tables([shared.open().outliers(count)], shared.as_json, hide=["id"])


def duplicates(
    shared: Shared,
    similar: Annotated[
        float | None, Option(metavar="COSINE", help="Also group images this close, such as 0.9.")
    ] = None,
    across: Annotated[str | None, Option(metavar="SQL", help="Only groups on both sides of this condition.")] = None,
    distinct: Annotated[
        tuple[str, str] | None, Option("--not-duplicate", metavar="A B", help="Remember that these two differ.")
    ] = None,
) -> None:
    """List each image that has a copy, and which one to keep."""
    collection = shared.open()
    if distinct:
        collection.mark_distinct(*distinct)
    groups = collection.duplicates(similar=similar, across=across)
    print_tables([groups], shared.as_json, hide=["id"], empty="No duplicates.")


def evaluate(
    shared: Shared,
    k: Annotated[int, Option("-k", min=1, help="Results that are judged for each query.")] = 100,
    queries: Annotated[int, Option(min=1, help="Labelled images that are searched for, at most.")] = 5000,
) -> None:
    """Measure the index, search, clusters and classifier on your own data."""
    report = shared.open().evaluate(k=k, queries=queries)
    classifier = None if shared.as_json else report.pop("classifier")
    curve = None if shared.as_json else report.pop("det", None)
    print_record(report, shared.as_json)
    if curve:
        echo()
        print_rows(curve)
    if classifier:
        echo("\nThe classifier, on held-out images")
        print_classifier(classifier)
    if "map" not in report:
        echo("To measure search, label some images: imshard index --labels folders|FILE", err=True)


def export(
    shared: Shared,
    file: Annotated[str, Argument(help="A .parquet or .csv file.")],
    vectors: Annotated[bool, Option("--vectors", help="Add each image's vector.")] = False,
    where: Where = None,
) -> None:
    """Write one row for each image."""
    rows = shared.open().export(file, vectors=vectors, where=where)
    print_record({"file": file, "rows": rows}, shared.as_json)


COMMANDS = (search, status, errors, clusters, outliers, duplicates, evaluate, export)
