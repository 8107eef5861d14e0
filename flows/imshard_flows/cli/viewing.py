"""Commands that show a store to people."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import imshard
from imshard_flows.cli.options import Shared
from imshard_flows.cli.output import print_record


def report(shared: Shared, file: Annotated[str, Argument(help="The .html file to write.")]) -> None:
    """Write one HTML file that shows the collection and needs no network."""
    gallery = imshard.Gallery(shared.location, config=shared.config)
    print_record(
        {"file": file, "snapshot": gallery.snapshot, "bytes": imshard.views.report.write_report(gallery, file)},
        shared.as_json,
    )


def serve(
    shared: Shared,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but a loopback address needs a token.")] = "127.0.0.1",
    token: Annotated[str | None, Option(metavar="SECRET", help="What every visitor must present.")] = None,
    token_file: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Holds the token, out of sight of the process list.")
    ] = None,
) -> None:
    """Search, browse and label the collection on a local web page."""
    secret = token_file.read_text(errors="replace").strip() if token_file else token

    def announce(address: str) -> None:
        print_record({"url": address}, shared.as_json)
        sys.stdout.flush()
        echo(f"Open {address}{'?token=TOKEN' if secret else ''} in a browser. Ctrl-C stops the server.", err=True)

    with suppress(KeyboardInterrupt):
        imshard.views.server.serve(shared.location, host=host, port=port, token=secret, ready=announce)


COMMANDS = (report, serve)
