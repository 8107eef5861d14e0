"""The command that reads printed text."""

import os
from typing import Annotated

from typer import Argument, Option

from imshard.recognition import text
from imshard_flows.cli.options import Json
from imshard_flows.cli.output import print_tables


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


COMMANDS = (read,)
