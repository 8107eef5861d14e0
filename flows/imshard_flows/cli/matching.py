"""The command that verifies an identity."""

from typing import Annotated

from typer import Argument, Option

import imshard
from imshard.recognition import identities
from imshard_flows.cli.options import Assignments, ConfigFile, Json, Store, settings_from
from imshard_flows.cli.output import print_record


def match(
    first: Annotated[str, Argument(help="A picture, or the id of a stored one.")],
    second: Annotated[str, Argument(help="Another.")],
    profile: Annotated[str | None, Option(metavar="NAME", help="'iris' compares two eyes with no store.")] = None,
    false_match_rate: Annotated[
        float | None,
        Option(metavar="RATE", help="How often strangers may match.  [default: 1e-6 for irises, 0.01 for faces]"),
    ] = None,
    store: Store = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Say whether two images show the same iris or the same face."""
    settings = imshard.config.resolve(
        imshard.config.read_layers(settings_from(assignments, store=store, profile=profile), config)
    )
    print_record(
        identities.verification.match_by_settings(settings, first, second, false_match_rate=false_match_rate), as_json
    )


COMMANDS = (match,)
