"""The templates and styles that every view shares."""

import re
from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from rich.filesize import decimal

STATIC = Path(__file__).parent / "static"


def render(template: str, **values: Any) -> str:
    """Every value is escaped, so that a file's name or a label stays text."""
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def data_url(jpeg: bytes | None) -> str | None:
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" if jpeg else None


def _with_code(message: str) -> Markup:
    """An error's message, with the commands that it quotes set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


_TEMPLATES = Environment(
    loader=FileSystemLoader([Path(__file__).parent / "templates", STATIC]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "number": "{:,}".format,
    "percent": "{:.1%}".format,
    "bytes": decimal,
    "name": lambda path: path.rpartition("/")[2],
    "folder": lambda path: path.rpartition("/")[0].rpartition("/")[2],
    "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    "with_code": _with_code,
}
