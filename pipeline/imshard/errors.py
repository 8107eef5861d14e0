"""Expected failures. Each message names the cause and the remedy, and is shown without a traceback."""

from typing import Any


class ImshardError(Exception):
    """Base of every error that imshard raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep a lost connection as the cause across processes, since that decides whether a stage is tried again."""
        return type(self), self.args, vars(self) | {"__cause__": self.__cause__ if self.lost_connection else None}

    @property
    def lost_connection(self) -> bool:
        return isinstance(self.__cause__, ConnectionError)


class UsageError(ImshardError, ValueError):
    """A setting, argument or input table is wrong."""


class SourceError(ImshardError):
    """A source cannot be listed."""


class ModelError(ImshardError):
    """A pretrained model is unavailable, or is not the one that was asked for."""


class StoreError(ImshardError):
    """The store is absent, damaged, unreachable or cannot be written."""


class unless_damaged:
    """Leave the block early if a stored file is damaged or gone. A store that cannot be reached is still an error."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        return isinstance(error, StoreError) and not isinstance(error.__cause__, OSError)


class RunError(ImshardError):
    """A run failed or was refused. The store is as it was."""


class ImageError(ImshardError):
    """One image cannot be used. `status` is the word that its row in `errors` shows."""

    def __init__(self, reason: str, status: str = "corrupt") -> None:
        super().__init__(reason)
        self.status = status
