"""Files that hold many images. A new kind is one module and one line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from imshard.config import Limits

if TYPE_CHECKING:
    from imshard.images.containers.base import Container

_BY_ENDING = {
    (".tar", ".tar.gz", ".tgz"): "imshard.images.containers.tar:Tar",
    (".zip",): "imshard.images.containers.zip:Zip",
    (".parquet",): "imshard.images.containers.parquet:Parquet",
    ("idx3-ubyte", "idx3-ubyte.gz"): "imshard.images.containers.idx:Idx",
}
_SCENE = "imshard.images.containers.scene:SceneFile"
ENDINGS = tuple(ending for endings in _BY_ENDING for ending in endings)


def open_container(location: str, limits: Limits) -> "Container":
    """Any other file is taken for a scene, which holds objects."""
    target = next((target for endings, target in _BY_ENDING.items() if location.lower().endswith(endings)), _SCENE)
    container: Container = resolve_name(target)(location, limits)
    return container
