"""Every setting, with its type and its default. config.yaml documents them."""

import json
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

Options = dict[str, Any]
Sample = PositiveInt | Literal["all"] | None
"""How many images something is fitted on. None grows with the collection."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class ProjectionSettings(Section):
    dimensions: int = Field(default=128, ge=2, le=4096)
    sample: Sample = None
    method: Literal["pca", "factor"] = "pca"
    whitening: float = Field(default=0.6, ge=0, le=1)
    variance: float = Field(default=1.0, gt=0, le=1)
    keep: float = Field(default=1.0, gt=0, le=1)
    select: Literal["variance", "fisher"] = "variance"
    supervised: bool = False

    def sample_size(self, images: int) -> int:
        """A hundredth of a large collection costs little beside extracting it, and spreads over as many workers."""
        return min(images, images if self.sample == "all" else self.sample or max(10_000, images // 100))

    @property
    def learns_from_labels(self) -> bool:
        return self.supervised or self.select == "fisher"


class RefitSettings(Section):
    growth: PositiveFloat = 0.5
    drift: PositiveFloat = 0.25


class IndexSettings(Section):
    recall: float = Field(default=0.95, gt=0, le=1)


class ClusterSettings(Section):
    method: Literal["kmeans", "spherical", "minibatch", "fuzzy", "mixture", "full_mixture"] = "kmeans"
    k: PositiveInt | Literal["auto"] | None = None
    fuzziness: float = Field(default=1.15, gt=1)
    sample: Sample = None
    map_side: int = Field(default=16, ge=1, le=64)

    def count(self, images: int) -> int:
        """How many clusters to make, unless `k` is auto: the root of half the images, or of a sample that was set."""
        seen = min(images, self.sample) if isinstance(self.sample, int) else images
        return self.k if isinstance(self.k, int) else round((seen / 2) ** 0.5)

    def enough(self, images: int) -> int:
        """A sample that gives each centre a hundred images."""
        return max(100_000, 100 * self.count(images))

    def sample_size(self, images: int) -> int:
        return min(images, images if self.sample == "all" else self.sample or self.enough(images))


class DuplicateSettings(Section):
    find: bool = True


class OutlierSettings(Section):
    method: Literal["auto", "neighbours", "parzen", "mixture"] | None = "auto"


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


class Limits(Section):
    max_pixels: PositiveInt = 300_000_000
    max_file_bytes: PositiveInt = 1_000_000_000
    stall_seconds: PositiveFloat = 120
    retries: int = Field(default=8, ge=0, le=20)


class ClusterAccess(Section):
    connect_seconds: PositiveFloat = 20
    wait_seconds: PositiveFloat = 600
    """How long a run may be left with no worker, at its start or later."""
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    cluster: str | None = None
    """The dotted name of a Dask cluster class, which is made with `options` and closed when the run ends."""
    options: Options = Field(default_factory=dict)
    minimum: PositiveInt = 1
    maximum: PositiveInt | None = None
    """If given, that cluster adapts between `minimum` and this many workers."""


class BuildSettings(Section):
    """The settings that shape a store's contents. Each snapshot records them, and later runs start from them."""

    profile: str = "balanced"
    descriptors: dict[str, Options] = Field(default_factory=dict)
    teacher: dict[str, Options] = Field(default_factory=dict, max_length=1)
    folder_labels: bool = False
    objects: bool = False
    seed: int = Field(default=0, ge=0, lt=2**31)
    projection: ProjectionSettings = Field(default_factory=ProjectionSettings)
    refit: RefitSettings = Field(default_factory=RefitSettings)
    index: IndexSettings = Field(default_factory=IndexSettings)
    clusters: ClusterSettings = Field(default_factory=ClusterSettings)
    duplicates: DuplicateSettings = Field(default_factory=DuplicateSettings)
    outliers: OutlierSettings = Field(default_factory=OutlierSettings)
    classifier: ClassifierSettings = Field(default_factory=ClassifierSettings)
    limits: Limits = Field(default_factory=Limits)


class Config(BuildSettings):
    """Build settings, and those that say where and how one run works."""

    store: str = Field(default="imshard-store", min_length=1)
    sources: tuple[str, ...] = ()
    labels: str | None = None
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    workers: int | None = Field(default=None, ge=1, le=1024)
    scheduler: str | None = None
    dask: ClusterAccess = Field(default_factory=ClusterAccess)
    shard_size: int = Field(default=1024, ge=1, le=65536)

    @property
    def label_file(self) -> str | None:
        """A file of labels is imported once, so later runs do not depend on it."""
        return None if self.labels == "folders" else self.labels

    def recorded(self) -> Options:
        """What a snapshot keeps."""
        values = self.model_dump(mode="json", include=set(BuildSettings.model_fields))
        return values | {"folder_labels": self.folder_labels or self.labels == "folders"}
