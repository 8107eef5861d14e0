"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict

Options = dict[str, Any]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)
