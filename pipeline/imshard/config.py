"""Every setting, with its type and its default. config.yaml documents them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

Options = dict[str, Any]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class ProjectionSettings(Section):
    dimensions: int = Field(128, ge=1, le=4096)
    sample: PositiveInt = 50_000


class RefitSettings(Section):
    growth: PositiveFloat = 0.5
    drift: PositiveFloat = 0.25


class IndexSettings(Section):
    recall: float = Field(0.95, gt=0, le=1)


class ClusterSettings(Section):
    k: PositiveInt | Literal["auto"] | None = None
    sample: PositiveInt = 200_000


class Limits(Section):
    max_pixels: PositiveInt = 300_000_000
    max_file_bytes: PositiveInt = 1_000_000_000
    stall_seconds: PositiveFloat = 120
    retries: int = Field(8, ge=0, le=20)


class BuildSettings(Section):
    """The settings that shape a store's contents. Each snapshot records them, and later runs start from them."""

    profile: str = "balanced"
    descriptors: dict[str, Options] = Field(default_factory=dict)
    teacher: dict[str, Options] = Field(default_factory=dict, max_length=1)
    labels: str | None = None
    seed: int = Field(0, ge=0, lt=2**31)
    projection: ProjectionSettings = Field(default_factory=ProjectionSettings)
    refit: RefitSettings = Field(default_factory=RefitSettings)
    index: IndexSettings = Field(default_factory=IndexSettings)
    clusters: ClusterSettings = Field(default_factory=ClusterSettings)
    limits: Limits = Field(default_factory=Limits)


class Config(BuildSettings):
    """Build settings, and those that say where and how one run works."""

    store: str = Field("imshard-store", min_length=1)
    sources: tuple[str, ...] = ()
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: str | None = None
    shard_size: int = Field(1024, ge=1, le=65536)

    def recorded(self) -> Options:
        """What a snapshot keeps. A label file is imported, so later runs do not depend on it."""
        values = self.model_dump(mode="json", include=set(BuildSettings.model_fields))
        return values | {"labels": self.labels if self.labels == "folders" else None}
