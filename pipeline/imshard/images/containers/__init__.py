"""Files that hold many images. A new kind is one module and one line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from imshard.images.containers.base import Container

_BY_ENDING = {
    (".tar", ".tar.gz", ".tgz"): "imshard.images.containers.tar:Tar",
    (".zip",): "imshard.images.containers.zip:Zip",
    (".parquet",): "imshard.images.containers.parquet:Parquet",
    ("idx3-ubyte", "idx3-ubyte.gz"): "imshard.images.containers.idx:Idx",
}
ENDINGS = tuple(ending for endings in _BY_ENDING for ending in endings)


def open_container(location: str, retries: int) -> "Container":
    target = next(target for endings, target in _BY_ENDING.items() if location.lower().endswith(endings))
    container: Container = resolve_name(target)(location, retries)
    return container
