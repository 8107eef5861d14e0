"""What the JSON API takes and gives. FastAPI checks requests against these, and documents them."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from imshard.gallery import Filter

Id = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,19}$")]
Whole = Annotated[int, Field(ge=0, lt=2**31)]
Label = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Paging(Strict):
    offset: Whole = Field(0, description="How many to pass over.")
    count: int = Field(24, ge=1, le=500, description="How many to give.")


class Filtering(Strict):
    label: list[str] = Field([], description="Only images with one of these labels.")
    cluster: list[Whole] = Field([], description="Only images in one of these clusters.")
    cell: Whole | None = Field(None, description="Only images in this cell of the map.")
    min_side: Whole | None = Field(None, description="The least length of the longer side, in pixels.")
    max_side: Whole | None = Field(None, description="The greatest length of the longer side, in pixels.")

    def filter(self) -> Filter:
        return Filter(tuple(self.label), tuple(self.cluster), self.cell, self.min_side, self.max_side)


class Browsing(Filtering, Paging):
    pass


class Searching(Filtering):
    k: int = Field(24, ge=1, le=500, description="How many results.")
    like: list[Id] = Field([], max_length=200, description="Ids of results that were relevant.")
    unlike: list[Id] = Field([], max_length=200, description="Ids of results that were not.")
    region: str | None = Field(None, max_length=50, description="X,Y,WIDTH,HEIGHT in the query's pixels.")


class SearchingById(Searching):
    id: Id | None = Field(None, description="A stored image. It may be left out if some are liked.")


class Labels(Strict):
    labels: dict[Id, Label | None] = Field(min_length=1, max_length=10_000)


class Distinct(Strict):
    id: Id
    others: list[Id] = Field(min_length=1, max_length=10_000)


class Image(BaseModel):
    id: str
    path: str
    width: int | None
    height: int | None
    size: int | None
    label: str | None
    cluster: int | None


class Result(Image):
    rank: int
    similarity: float
    box: list[int] | None = Field(None, description="Where the image holds the region: x, y, width, height.")
    match: bool | None = Field(None, description="In a store of identities, whether it shows the query's.")


class Results(BaseModel):
    snapshot: int
    results: list[Result]


class Images(BaseModel):
    total: int
    images: list[Image]
