"""Settings for the classifier."""

import json
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from imshard.config.section import Options, Section


class ClassifierSettings(Section):
    enabled: bool = False
    input: Literal["vectors", "features"] = "vectors"
    members: list[str] | None = None
    options: dict[str, Options] | None = None
    method: Literal["stacking", "voting", "bagging"] = "stacking"
    priors: dict[str, PositiveFloat] | Literal["equal"] | None = None
    loss: dict[str, dict[str, NonNegativeFloat]] | None = None
    min_confidence: float = Field(default=0.0, ge=0, le=1)
    novelty: float = Field(default=0.01, ge=0, le=0.5)

    @field_validator("members", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @field_validator("options")
    @classmethod
    def _typed(cls, options: dict[str, Options] | None) -> dict[str, Options] | None:
        """Values from `--set` and variables are text, and the members' settings have no types to read them by."""
        return options and {name: {key: _number(each) for key, each in own.items()} for name, own in options.items()}


def _number(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value
