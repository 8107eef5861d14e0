"""Gather the commands, and turn their errors into messages and exit statuses."""

import gc
import logging
import os
import signal
import sys
import warnings
from typing import NoReturn

import typer

from imshard.errors import ImshardError, UsageError
from imshard_flows.cli import building, classifying, maintaining, reading, recognising, scheduling, viewing
from imshard_flows.cli.options import with_shared_options

app = typer.Typer(
    help="Turn a large, changing image collection into something you can search, group and label.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


for group in (building, reading, classifying, recognising, viewing, maintaining, scheduling):
    for command in group.COMMANDS:
        app.command()(with_shared_options(command))

_INTERRUPTED = 130


def main() -> NoReturn:
    gc.set_threshold(50_000, 20, 100)  # Most objects are made by imports, and never become garbage.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logger = logging.getLogger("imshard")
    logger.addHandler(_StandardError())
    logger.propagate = False
    status = _run()
    try:
        sys.stdout.flush()
    finally:
        # Everything is closed by now. After Ctrl-C a thread may still be in a native call, and exit would wait for it.
        os._exit(status)


def _run() -> int:
    try:
        app(prog_name="imshard")
    except SystemExit as ending:
        return int(ending.code or 0)
    except ImshardError as error:
        typer.echo(f"Error: {error}", err=True)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


class _StandardError(logging.Handler):
    """Looks up sys.stderr for each record, since progress bars replace it while they are shown."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"{record.levelname.capitalize()}: {record.getMessage()}\n")
