"""The web page: a shell, the sections that it loads, and the JSON API."""

import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from threadpoolctl import threadpool_limits

from imshard import __version__
from imshard.errors import ImageError, ImshardError, RunError, UsageError
from imshard.gallery import Gallery
from imshard.views import api, sections
from imshard.views.following import Follower
from imshard.views.guard import Guard, is_loopback
from imshard.views.rendering import STATIC, render

_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,}")
_TABS = {
    "map": ["mosaic"],
    "clusters": ["clusters"],
    "outliers": ["outliers", "quality"],
    "duplicates": ["duplicates"],
    "label": ["suggestions"],
    "overview": ["summary", "classifier", "failures", "variance", "timing"],
}
_PAGED = ("clusters", "duplicates")

_pages = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


def serve(store: str, *, host: str, port: int, token: str | None, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` is given the page's address once the first search would be quick."""
    if token is None and not is_loopback(host):
        raise UsageError(f"Other machines could reach {host}, so it needs a token. Pass --token or --token-file.")
    if token is not None and not _TOKEN.fullmatch(token):
        raise UsageError("A token needs at least 16 characters, all of them letters, digits or any of - _ . ~")
    gallery = Gallery(store)
    with _listen(host, port) as listener:
        app = create_app(gallery, token=token)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        ready(f"http://{name}:{listener.getsockname()[1]}/")
        with threadpool_limits(1):  # Requests already run side by side.
            config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
            uvicorn.Server(config).run([listener])


def create_app(gallery: Gallery, *, token: str | None = None) -> FastAPI:
    follower = Follower(gallery)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with follower.polling():
            yield

    # FastAPI's own documentation pages load scripts from a CDN.
    app = FastAPI(title="imshard", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.follower = follower
    app.include_router(api.router)
    app.include_router(_pages)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.exception_handler(ImshardError)(_explain)
    app.exception_handler(RequestValidationError)(_explain_invalid)
    app.add_middleware(Guard, token=token)
    return app


@_pages.get("/")
def _shell() -> str:
    return render("page", tabs=["search", *_TABS])


@_pages.get("/docs")
def _documentation(request: Request) -> str:
    return render("api", paths=request.app.openapi()["paths"])


@_pages.get("/tabs/{tab}")
def _tab(
    gallery: api.Current,
    tab: str,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> str:
    if tab not in _TABS:
        raise HTTPException(404, f"The tabs are {', '.join(_TABS)}.")
    options = {"offset": offset, "count": 24} if tab in _PAGED else {}
    shown = {name: sections.or_absent(getattr(sections, name), gallery, **options) for name in _TABS[tab]}
    source = "/api/images/{}/thumbnail".format if gallery.has_pictures else lambda _: None
    return render("sections", sections=shown, source=source, live=True)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RunError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from error
    # Connections inherit this. Without it, each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _explain(_: Request, error: ImshardError) -> JSONResponse:
    if isinstance(error, ImageError):
        status = {"too_large": 413, "missing": 409}.get(error.status, 415)
    else:
        status = 400 if isinstance(error, UsageError) else 503
    return JSONResponse({"detail": re.sub(r"<query \d+>", "that file", str(error))}, status)


async def _explain_invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
    return JSONResponse({"detail": "; ".join(problems).encode(errors="replace").decode()}, 422)
