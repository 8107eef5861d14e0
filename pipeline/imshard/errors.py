"""Expected failures. Each message names the cause and the remedy, and is shown without a traceback."""


class ImshardError(Exception):
    """Base of every error that imshard raises on purpose."""


class UsageError(ImshardError, ValueError):
    """A setting, argument or input table is wrong."""


class SourceError(ImshardError):
    """A source cannot be listed."""


class ModelError(ImshardError):
    """A pretrained model is unavailable, or is not the one that was asked for."""


class StoreError(ImshardError):
    """The store is absent, damaged, unreachable or cannot be written."""


class RunError(ImshardError):
    """A run failed or was refused. The store is as it was."""


class ImageError(ImshardError):
    """One image cannot be used. `status` is the word that its row in `errors` shows."""

    def __init__(self, reason: str, status: str = "corrupt") -> None:
        super().__init__(reason)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (str(self), self.status)
