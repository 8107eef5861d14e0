"""Commands that fit the classifier and apply it."""

from typing import Annotated, Any

from typer import Argument, Option, echo

import imshard
from imshard.errors import UsageError
from imshard_flows import cli
from imshard_flows.cli.building import Labels, NoPrefect, Scheduler, Workers
from imshard_flows.cli.options import Shared, Where
from imshard_flows.cli.output import print_record, print_tables
from imshard_flows.cli.progress import show_progress
from imshard_flows.cli.scores import print_classifier


def train(
    shared: Shared,
    labels: Labels = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Fit a classifier to the labels, and label every stored image."""
    flags = {"labels": labels, "workers": workers, "scheduler": scheduler}
    options: dict[str, Any] = {"settings": shared.settings(**flags), "config": shared.config}
    if no_prefect:
        report = imshard.train(progress=show_progress, **options)
    else:
        report = cli.launching.run_flow("train_flow", **options)
    if shared.as_json:
        print_record(report, shared.as_json)
    else:
        print_classifier(report)
        echo("\n`imshard predict` gives the labels, and with --to-label or --suspects what to look at next.", err=True)


def predict(
    shared: Shared,
    images: Annotated[
        list[str] | None, Argument(help="Pictures, or folders or containers of them. None: every stored image.")
    ] = None,
    where: Where = None,
    to_label: Annotated[
        int | None, Option(metavar="N", min=1, help="List the unlabelled images whose labels would help most.")
    ] = None,
    suspects: Annotated[int | None, Option(metavar="N", min=1, help="List the labels that look wrong.")] = None,
) -> None:
    """Label images with the stored classifier. The label is empty where it abstains."""
    if sum(map(bool, (images, where, to_label, suspects))) > 1:
        raise UsageError("Give only one of IMAGE, --where, --to-label and --suspects.")
    collection = shared.open()
    if to_label:
        print_tables([collection.to_label(to_label)], shared.as_json, hide=["id"], empty="Every image has a label.")
    elif suspects:
        print_tables([collection.suspect_labels(suspects)], shared.as_json, hide=["id"], empty="No label looks wrong.")
    else:
        tables = collection.predict_batches(images) if images else [collection.predict(where=where)]
        print_tables(tables, shared.as_json, hide=["id"], empty="No image matches.")


COMMANDS = (train, predict)
