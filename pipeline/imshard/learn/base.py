"""What every estimator shares: checking input and settings, applying a model to rows, and saving it as arrays."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

import imshard.learn
from imshard.errors import UsageError
from imshard.learn import saving
from imshard.learn.blocks import RowBlocks, as_blocks, as_dask, is_lazy, map_rows
from imshard.learn.parameters import Rule
from imshard.learn.spans import checked_floats
from imshard.learn.supervised.scorers import Scorer


class Estimator(BaseEstimator, saving.Saveable):
    """scikit-learn's contract over anything that `as_blocks` takes.

    A subclass has `rules` for its settings, which `with_settings` gathers from its fields. It keeps all it learns in
    attributes that end in an underscore: arrays, numbers or strings.
    """

    rules: ClassVar[Mapping[str, Rule]] = {}
    n_features_in_: int

    def check_settings(self) -> None:
        for name, (test, words) in self.rules.items():
            if not test(getattr(self, name)):
                raise UsageError(f"{type(self).__name__}'s {name} must be {words}, not {getattr(self, name)!r}.")

    def _training_rows(self, X: Any) -> RowBlocks:
        self.check_settings()
        return self._checked_rows(X, reset=True)

    def _rows(self, X: Any) -> RowBlocks:
        check_is_fitted(self)
        return self._checked_rows(X, reset=False)

    def _checked_rows(self, X: Any, *, reset: bool) -> RowBlocks:
        try:
            if isinstance(X, RowBlocks) or is_lazy(X):
                return validate_data(self, as_blocks(X), reset=reset, skip_check_array=True)
            # Values are checked block by block, as they are read.
            return as_blocks(validate_data(self, X, reset=reset, ensure_all_finite=False))
        except ValueError as error:
            raise UsageError(str(error)) from None

    def _map(self, X: Any, function: Callable[[Self, NDArray], NDArray]) -> Any:
        """`function(model, array)` over the rows of X, after checking them against what was fitted."""
        return apply_to_rows(X, self._rows(X), partial(function, self._without_labels()))

    def _without_labels(self) -> Self:
        """A shallow copy to send to workers, less the one attribute that grows with the data."""
        model = object.__new__(type(self))
        model.__dict__.update({name: value for name, value in vars(self).items() if name != "labels_"})
        return model

    def to_arrays(self) -> dict[str, NDArray]:
        """The fitted model as numeric arrays, without the training rows' `labels_`. The outline is `settings`."""
        check_is_fitted(self)
        # A classifier's scorer has an outline of its own, so that it can be restored without scikit-learn.
        return saving.to_arrays(self, "settings") | (self.scorer_.to_arrays() if hasattr(self, "scorer_") else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self:
        """The model that gave these arrays. Called on `Estimator` itself, it restores any kind."""
        if "settings" not in arrays:
            raise UsageError("These arrays are not a saved estimator: there is none called 'settings'.")
        model = saving.from_arrays(arrays, "settings", cls._build)
        if "scorer" in arrays:
            model.scorer_ = Scorer.from_arrays(arrays)
        return model

    def _contents(self) -> tuple[str, dict[str, Any]]:
        generators = np.random.Generator | np.random.RandomState
        parts = {name: part for name, part in vars(self).items() if not isinstance(part, generators)}
        return type(self).__name__, {name: part for name, part in parts.items() if name not in ("labels_", "scorer_")}

    @classmethod
    def _build(cls, name: str, parts: dict[str, Any]) -> Self:
        kind = cls if name == cls.__name__ else getattr(imshard.learn, name, None)
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            raise UsageError(f"These arrays hold a {name}, which is not a {cls.__name__}.")
        model = kind()
        model.__dict__.update(parts)
        return model


def apply_to_rows(X: Any, rows: RowBlocks, function: Callable[[NDArray], NDArray]) -> Any:
    """`function` over `rows`, which view X: a lazy Dask array for Dask or Zarr input, and otherwise a NumPy array."""
    if not is_lazy(X):
        return map_rows(rows, function)
    array = as_dask(X)
    example = function(checked_floats(np.zeros((1, rows.width), array.dtype)))
    return array.map_blocks(
        partial(_checked_call, function),
        chunks=(array.chunks[0], *example.shape[1:]),
        drop_axis=[1] if example.ndim == 1 else [],
        meta=example[:0],
    )


def _checked_call(function: Callable[[NDArray], NDArray], rows: NDArray) -> NDArray:
    return function(checked_floats(rows))


def encode_classes(y: Any, count: int) -> tuple[NDArray, NDArray]:
    """The sorted classes, and each of `count` rows' number among them."""
    if y is None:
        raise UsageError("This estimator requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.shape not in ((count,), (count, 1)):
        raise UsageError(f"There are {count} rows, but the labels have shape {labels.shape}.")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise UsageError("The labels contain NaN or infinity. Leave unlabelled rows out.")
    classes, numbers = np.unique(labels.ravel(), return_inverse=True)
    if len(classes) < 2:
        raise UsageError(f"The labels name one class, {classes[0]}, and at least two are needed.")
    return classes, numbers.astype(np.int32)
