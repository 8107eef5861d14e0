"""An estimator's settings, each declared once with its type, its default and the rule that its value must pass."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar, dataclass_transform

import numpy as np

T = TypeVar("T")

# A test of a setting's value, and the words for what passes it.
Rule = tuple[Callable[[Any], bool], str]

COUNT: Rule = (lambda value: isinstance(value, Integral) and int(value) >= 1, "a whole number of at least 1")
NOT_NEGATIVE: Rule = (lambda value: isinstance(value, Real) and float(value) >= 0, "a number of at least 0")
POSITIVE: Rule = (lambda value: isinstance(value, Real) and 0 < float(value) < np.inf, "a number above 0")
SEED: Rule = (lambda value: isinstance(value, Integral) and int(value) >= 0, "a whole number of at least 0")
SHARE: Rule = (lambda value: isinstance(value, Real) and 0 <= float(value) <= 1, "a number from 0 to 1")
ARRAY: Rule = (lambda value: np.ndim(value) == 2, "a 2-D array")


def one_of(*choices: str | None) -> Rule:
    return lambda value: isinstance(value, str | None) and value in choices, " or ".join(map(repr, choices))


def either(*rules: Rule) -> Rule:
    return lambda value: any(test(value) for test, _ in rules), " or ".join(words for _, words in rules)


Count = Annotated[int, COUNT]
OptionalCount = Annotated[int | None, either(COUNT, one_of(None))]
NotNegative = Annotated[float, NOT_NEGATIVE]
Positive = Annotated[float, POSITIVE]
Seed = Annotated[int, SEED]
Share = Annotated[float, SHARE]


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def with_settings(estimator: type[T]) -> type[T]:
    """Make an estimator's annotated fields its constructor's arguments, and their `Rule`s its `rules`."""
    record: Any = dataclass(estimator, eq=False, repr=False)
    annotations = {each.name: getattr(each.type, "__metadata__", ()) for each in fields(record)}
    record.rules = {name: rules[0] for name, rules in annotations.items() if rules}
    return estimator
