"""Every setting, with its type and its default. config.yaml documents them."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from imshard.config.classifier import ClassifierSettings
from imshard.config.dask import ClusterAccess
from imshard.config.section import Options, Section


class ProjectionSettings(Section):
    dimensions: int = Field(default=128, ge=2, le=4096)
    sample: PositiveInt = 10_000
    method: Literal["pca", "factor"] = "pca"
    whitening: float = Field(default=0.6, ge=0, le=1)
    variance: float = Field(default=1.0, gt=0, le=1)
    keep: float = Field(default=1.0, gt=0, le=1)
    select: Literal["variance", "fisher"] = "variance"
    supervised: bool = False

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
    sample: PositiveInt = 100_000
    map_side: int = Field(default=16, ge=1, le=64)


class DuplicateSettings(Section):
    find: bool = True


class OutlierSettings(Section):
    method: Literal["auto", "neighbours", "parzen", "mixture"] | None = "auto"


class Limits(Section):
    max_pixels: PositiveInt = 300_000_000
    max_file_bytes: PositiveInt = 1_000_000_000
    stall_seconds: PositiveFloat = 120
    retries: int = Field(default=8, ge=0, le=20)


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
