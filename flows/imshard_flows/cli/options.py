"""The options that every command takes."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Option

import imshard

Store = Annotated[str | None, Option(metavar="PLACE", help="A folder or an s3:// URL.  [default: ./imshard-store]")]
ConfigFile = Annotated[str | None, Option("--config", metavar="FILE", help="Settings.  [default: ./config.yaml]")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set any key of config.yaml.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Where = Annotated[str | None, Option(metavar="SQL", help='Only images for which this holds, such as "width > 800".')]


def settings_from(assignments: Sequence[str] | None, **flags: Any) -> dict[str, Any]:
    """`--set` values, with the flags that were given laid over them."""
    given = {key: value for key, value in flags.items() if value is not None}
    return imshard.config.parse_assignments(assignments or ()) | given
