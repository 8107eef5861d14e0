"""The JSON API. A request names an image by its id, and never by a path."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from imshard.errors import ImageError
from imshard.gallery import Gallery
from imshard.views import messages, sections
from imshard.views.following import Follower
from imshard.views.messages import Id
from imshard.views.sections import Values

router = APIRouter(prefix="/api")

_CHOICES = 2000
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_JPEG: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"image/jpeg": _BINARY}}}}


async def _follower(request: Request) -> Follower:
    return request.app.state.follower


async def _gallery(request: Request) -> Gallery:
    return request.app.state.follower.gallery


Following = Annotated[Follower, Depends(_follower)]
Current = Annotated[Gallery, Depends(_gallery)]
Paging = Annotated[messages.Paging, Query()]
Count = Annotated[int, Query(ge=1, le=500, description="How many to give.")]


@router.get("/status")
def status(follower: Following) -> Values:
    """What `imshard status` gives for the newest snapshot, with the `changes` that made it."""
    return sections.summary(follower.refresh())


@router.get("/facets")
def facets(gallery: Current) -> Values:
    """The `snapshot`, its number of `images`, and the `labels` and `clusters` to filter by, as `value` and `count`."""
    choices = {f"{name}s": gallery.counts(name)[:_CHOICES].to_pylist() for name in ("label", "cluster")}
    return {"snapshot": gallery.snapshot, "images": len(gallery), "pictures": gallery.has_pictures, **choices}


@router.get("/search", response_model=messages.Results)
def search_by_id(gallery: Current, asked: Annotated[messages.SearchingById, Query()]) -> Values:
    """The `results` most like a stored image, each with its details, `rank` and `similarity`."""
    if asked.id is None:
        if not asked.like:
            raise HTTPException(400, "Give an `id` to search for, or some to `like`.")
        return _search(gallery, (), asked)
    image = _stored(gallery, asked.id)
    return _search(gallery, gallery.original(image) if asked.region else image, asked)


@router.post(
    "/search", response_model=messages.Results, openapi_extra={"requestBody": {"content": {"image/*": _BINARY}}}
)
async def search_by_upload(gallery: Current, asked: Annotated[messages.Searching, Query()], request: Request) -> Values:
    """The `results` most like the picture whose bytes are the request's body."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the picture's bytes as the body, not as a form: curl --data-binary @FILE.")
    return await run_in_threadpool(_search, gallery, await request.body(), asked)


@router.get("/images", response_model=messages.Images)
def browse(gallery: Current, asked: Annotated[messages.Browsing, Query()]) -> Values:
    """Some `images` of the `total` that pass the filters."""
    return sections.page(gallery, gallery.browse(asked.filter(), offset=asked.offset, count=asked.count))


@router.get("/images/{id}", response_model=messages.Image)
def details(gallery: Current, id: Id) -> Values:
    """One image's `id`, `path`, `width`, `height`, `size` in bytes, `label` and `cluster`."""
    return sections.images(gallery, gallery.details([_stored(gallery, id)]))[0]


@router.get("/images/{id}/thumbnail", **_JPEG)
def thumbnail(gallery: Current, id: Id) -> Response:
    """The stored thumbnail, a JPEG."""
    (jpeg,) = gallery.thumbnails([_stored(gallery, id)])
    if jpeg is None:
        raise HTTPException(404, "This store has no thumbnail of that image.")
    return _jpeg(jpeg)


@router.get("/images/{id}/preview", **_JPEG)
def preview(
    gallery: Current, id: Id, side: Annotated[int, Query(ge=16, le=2048, description="The longest side.")] = 512
) -> Response:
    """A larger JPEG made from the original, or the thumbnail if the original has gone or changed."""
    image = _stored(gallery, id)
    if gallery.has_pictures:
        with suppress(ImageError):
            return _jpeg(gallery.preview(image, side))
    return thumbnail(gallery, id)


@router.get("/map")
def mosaic(gallery: Current) -> Values:
    """The map's `side`, and its `cells` that hold images: a typical image, with the `cell` and its `count`."""
    return sections.mosaic(gallery)


@router.get("/clusters")
def clusters(gallery: Current, paging: Paging) -> Values:
    """Some `clusters` of the `total`, largest first, each with its `size`, `spread` and `typical` images."""
    return sections.clusters(gallery, **paging.model_dump())


@router.get("/outliers")
def outliers(gallery: Current, count: Count = 24) -> Values:
    """The most unusual `images`, each with a `score` and a `reason`."""
    return sections.outliers(gallery, count=count)


@router.get("/duplicates")
def duplicates(gallery: Current, paging: Paging) -> Values:
    """Some `groups` of the `total`, most wasteful first, with up to eight `images` each. The first is to `keep`."""
    return sections.duplicates(gallery, **paging.model_dump())


@router.post("/distinct")
def mark_distinct(gallery: Current, marked: messages.Distinct) -> Values:
    """Save that an image is a duplicate of none of the others. The body is `{"id": ID, "others": [ID]}`."""
    gallery.mark_distinct(*(_stored(gallery, each) for each in (marked.id, *marked.others)))
    return {"saved": len(marked.others)}


@router.get("/suggestions")
def suggestions(gallery: Current, count: Count = 24) -> Values:
    """The `images` to label next. If a classifier is `trained`, each has its `best` guess and `confidence`.

    Once every image has a label, they are those whose labels are `doubted`.
    """
    return sections.suggestions(gallery, count=count)


@router.post("/labels")
def label(follower: Following, given: messages.Labels) -> Values:
    """Save labels. The body is `{"labels": {ID: LABEL}}`. A label of null or "" is taken back."""
    with follower.held() as gallery:
        gallery.label({_stored(gallery, image): text for image, text in given.labels.items()})
    return {"saved": len(given.labels)}


def _jpeg(content: bytes) -> Response:
    """Kept only briefly, since an edited image keeps its id."""
    return Response(content, media_type="image/jpeg", headers={"cache-control": "private, max-age=60"})


def _stored(gallery: Gallery, image: str) -> int:
    if int(image) not in gallery:
        raise HTTPException(404, f"No image has the id {image} in snapshot {gallery.snapshot}.")
    return int(image)


def _search(gallery: Gallery, query: Any, asked: messages.Searching) -> Values:
    like, unlike = ([_stored(gallery, each) for each in marks] for marks in (asked.like, asked.unlike))
    found = gallery.search(query, asked.k, where=asked.filter() or None, like=like, unlike=unlike, region=asked.region)
    return {"snapshot": gallery.snapshot, "results": sections.images(gallery, found)}
