"""Check plain values against a typed record, with messages that a user can act on."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from imshard.errors import UsageError

Record = TypeVar("Record", bound=BaseModel)


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or all of them."""
    choices = list(choices)
    close = get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."


def keys_of(kind: type[BaseModel], prefix: str = "") -> list[str]:
    """Every dotted key of a record and the records inside it."""
    keys = []
    for name, field in kind.model_fields.items():
        inner = field.annotation
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            keys += keys_of(inner, f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys


def build_record(kind: type[Record], values: Mapping[str, Any], *, prefix: str = "") -> Record:
    """Validate `values`, or raise a UsageError that names the first wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = prefix + ".".join(str(part) for part in problem["loc"] if part != "constrained-int")
        given = problem["input"]
        if problem["type"] == "extra_forbidden":
            if isinstance(given, dict) and given:
                key = f"{key}.{next(iter(given))}"
            raise UsageError(f"Unknown setting '{key}'. {nearest(key, keys_of(kind, prefix))}") from None
        if problem["type"] == "missing":
            raise UsageError(f"Setting '{key}' is required.") from None
        reason = problem["msg"].removeprefix("Value error, ")
        raise UsageError(f"Setting '{key.rstrip('.')}' cannot be {given!r}: {reason[0].lower()}{reason[1:]}.") from None
