"""One HTML file that shows a snapshot, and needs neither a network nor scripts."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imshard.errors import UsageError
from imshard.gallery import Gallery
from imshard.views import sections
from imshard.views.rendering import data_url, render


def write_report(gallery: Gallery, file: str | os.PathLike[str]) -> int:
    """Write the report, and return its size in bytes."""
    path = Path(file)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A report is an HTML file, so its name must end in .html, unlike {path}.")
    return gallery.write(file, lambda: _report(gallery))


def _report(gallery: Gallery) -> bytes:
    shown = {name: sections.or_absent(section, gallery) for name, section in sections.REPORT.items()}
    ids = list(set(_ids_in(shown)))
    sources = dict(zip(ids, map(data_url, gallery.thumbnails([int(each) for each in ids])), strict=True))
    return render("report", sections=shown, source=sources.get, live=False).encode()


def _ids_in(value: Any) -> Iterator[str]:
    """The images of all sections are fetched together, so that no segment is read twice."""
    if isinstance(value, dict) and "id" in value and "path" in value:
        yield value["id"]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _ids_in(each)
