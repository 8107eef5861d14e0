"""Commands that verify an identity and read printed text."""

import os
from typing import Annotated

from typer import Argument, Option

import imshard
from imshard.recognition import identities, text
from imshard_flows.cli.options import Json, Shared
from imshard_flows.cli.output import print_record, print_tables


def match(
    shared: Shared,
    first: Annotated[str, Argument(help="A picture, or the id of a stored one.")],
    second: Annotated[str, Argument(help="Another.")],
    profile: Annotated[str | None, Option(metavar="NAME", help="'iris' compares two eyes with no store.")] = None,
    false_match_rate: Annotated[
        float | None,
        Option(metavar="RATE", help="How often strangers may match.  [default: 1e-6 for irises, 0.01 for faces]"),
    ] = None,
) -> None:
    """Say whether two images show the same iris or the same face."""
    settings = imshard.config.resolve(imshard.config.read_layers(shared.settings(profile=profile), shared.config))
    print_record(
        identities.verification.match_by_settings(settings, first, second, false_match_rate=false_match_rate),
        shared.as_json,
    )


def read(
    pages: Annotated[list[str], Argument(help="Pictures of text, or folders of them.")],
    store: Annotated[str | None, Option(metavar="PLACE", help="A labelled store of more glyphs to read.")] = None,
    as_json: Json = False,
) -> None:
    """Read printed text, line by line."""
    alone = len(pages) == 1 and os.path.isfile(pages[0])
    print_tables(
        text.read_batches(pages, store=store), as_json, hide=["path"] if alone else [], empty="No text was found."
    )


COMMANDS = (match, read)
