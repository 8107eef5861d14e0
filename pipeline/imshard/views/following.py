"""Keep to a store's newest snapshot and annotations."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock, Thread

from imshard.errors import ImshardError
from imshard.gallery import Gallery

log = logging.getLogger(__name__)

_POLL_SECONDS = 2


class Follower:
    """`gallery` changes only once the next is loaded, so a search neither waits for a snapshot nor sees two."""

    def __init__(self, gallery: Gallery) -> None:
        gallery.warm()
        self.gallery = gallery
        self._lock = Lock()
        self._problem = ""

    def refresh(self) -> Gallery:
        """The newest snapshot, or the present one if that cannot be opened."""
        with self.held() as present:
            try:
                if present.is_outdated():
                    gc.collect()  # A gallery and its caches form a cycle: free the one before, which may be large.
                    newer = Gallery(present.location)
                    newer.warm()
                    self.gallery = newer
                self.gallery.take_up_annotations()
            except ImshardError as error:
                if str(error) != self._problem:
                    log.warning("Staying with snapshot %d: %s", present.snapshot, error)
                self._problem = str(error)
        return self.gallery

    @contextmanager
    def held(self) -> Iterator[Gallery]:
        """No snapshot is loaded meanwhile, so the next one is sure to see the labels that are saved."""
        with self._lock:
            yield self.gallery

    @contextmanager
    def polling(self) -> Iterator[None]:
        done = Event()

        def poll() -> None:
            while not done.wait(_POLL_SECONDS):
                self.refresh()

        Thread(target=poll, name="imshard-follower", daemon=True).start()
        try:
            yield
        finally:
            done.set()
