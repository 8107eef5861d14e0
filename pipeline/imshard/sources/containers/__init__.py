"""Files that hold many images. A new kind is one module here, and one line in `names.py`."""

from pkgutil import resolve_name

from imshard.sources.containers.base import Container
from imshard.sources.names import CONTAINERS


def container_class(location: str) -> type[Container]:
    """Any other file is taken for a scene, which holds objects."""
    named = (target for endings, target in CONTAINERS.items() if location.lower().endswith(endings))
    kind: type[Container] = resolve_name(f"{__name__}.{next(named, 'scene:SceneFile')}")
    return kind
