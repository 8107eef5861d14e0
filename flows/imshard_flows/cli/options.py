"""The options that every command takes."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any, NamedTuple

from typer import Option

import imshard

Store = Annotated[str | None, Option(metavar="PLACE", help="A folder or an s3:// URL.  [default: ./imshard-store]")]
ConfigFile = Annotated[str | None, Option("--config", metavar="FILE", help="Settings.  [default: ./config.yaml]")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set any key of config.yaml.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Where = Annotated[str | None, Option(metavar="SQL", help='Only images for which this holds, such as "width > 800".')]


class Shared(NamedTuple):
    """A command that has this as its first parameter takes these options after its own."""

    store: Store = None
    config: ConfigFile = None
    assignments: Assignments = None
    as_json: Json = False

    @property
    def location(self) -> str:
        return imshard.api.store_location(self.store, self.config, self.assignments)

    def open(self) -> "imshard.Collection":
        return imshard.Collection(self.location, config=self.config)

    def settings(self, **flags: Any) -> dict[str, Any]:
        """`--set` values, with the flags that were given laid over them."""
        given = {key: value for key, value in (flags | {"store": self.store}).items() if value is not None}
        return imshard.config.parse_assignments(self.assignments or ()) | given


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        command(Shared(*map(options.pop, Shared._fields)), **options)

    first, *own = signature(command).parameters.values()
    if first.annotation is not Shared:
        return command
    run.__signature__ = Signature([*own, *signature(Shared).parameters.values()])  # type: ignore[attr-defined]
    return run
