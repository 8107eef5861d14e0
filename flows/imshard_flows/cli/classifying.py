"""Commands that fit the classifier and apply it."""

from typing import Annotated, Any

from typer import Argument, Option, echo

import imshard
from imshard.errors import UsageError
from imshard_flows import cli
from imshard_flows.cli.building import Labels, NoPrefect, Scheduler, Workers
from imshard_flows.cli.options import Assignments, ConfigFile, Json, Store, Where, settings_from
from imshard_flows.cli.output import print_record, print_tables
from imshard_flows.cli.progress import show_progress
from imshard_flows.cli.reading import open_collection
from imshard_flows.cli.scores import print_classifier


def train(
    labels: Labels = None,
    store: Store = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Fit a classifier to the labels, and label every stored image."""
    flags = {"store": store, "labels": labels, "workers": workers, "scheduler": scheduler}
    options: dict[str, Any] = {"settings": settings_from(assignments, **flags), "config": config}
    if no_prefect:
        report = imshard.train(progress=show_progress, **options)
    else:
        report = cli.launching.run_flow("train_flow", **options)
    if as_json:
        print_record(report, as_json)
    else:
        print_classifier(report)
        echo("\n`imshard predict` gives the labels, and with --to-label or --suspects what to look at next.", err=True)


def predict(
    images: Annotated[
        list[str] | None, Argument(help="Pictures, or folders or containers of them. None: every stored image.")
    ] = None,
    where: Where = None,
    to_label: Annotated[
        int | None, Option(metavar="N", min=1, help="List the unlabelled images whose labels would help most.")
    ] = None,
    suspects: Annotated[int | None, Option(metavar="N", min=1, help="List the labels that look wrong.")] = None,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Label images with the stored classifier. The label is empty where it abstains."""
    if sum(map(bool, (images, where, to_label, suspects))) > 1:
        raise UsageError("Give only one of IMAGE, --where, --to-label and --suspects.")
    collection = open_collection(store, config, assignments)
    if to_label:
        print_tables([collection.to_label(to_label)], as_json, hide=["id"], empty="Every image has a label.")
    elif suspects:
        print_tables([collection.suspect_labels(suspects)], as_json, hide=["id"], empty="No label looks wrong.")
    else:
        tables = collection.predict_batches(images) if images else [collection.predict(where=where)]
        print_tables(tables, as_json, hide=["id"], empty="No image matches.")


COMMANDS = (train, predict)
