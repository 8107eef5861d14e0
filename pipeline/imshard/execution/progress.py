"""How stages report their progress. The library shows nothing unless a caller supplies a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Given what is being done and how many images it covers, if that is known, yields a function that counts them."""


@contextmanager
def no_progress(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda count: None
