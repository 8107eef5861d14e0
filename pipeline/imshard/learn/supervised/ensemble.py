"""Several classifiers as one, with calibrated probabilities, Bayes decisions and a held-out report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.base import SHARE, either, one_of
from imshard.learn.blocks import map_rows
from imshard.learn.supervised.base import SEED, Classifier, ProbabilisticClassifier
from imshard.learn.supervised.decision import Decisions, Judge, loss_matrix, prior_shift
from imshard.learn.supervised.examples import FOLDS, Examples, assign_folds
from imshard.learn.supervised.folds import Fitted, cross_validate, hold_out
from imshard.learn.supervised.members import Bagged, Options, create_members, default_members
from imshard.learn.supervised.novelty import NoveltyLearner, novelty_limit
from imshard.learn.supervised.report import decision_report
from imshard.learn.supervised.scorers import Blend, Scorer, blend
from imshard.learn.supervised.stacking import fit_weights

CROSS_VALIDATED_ROWS = 10_000
HELD_SHARE, HELD_ROWS = 0.06, (2000, 20_000)
SUSPECTS = 10_000


class Ensemble(ProbabilisticClassifier):
    """`members` are names, or names with settings; by default they suit the amount of data.

    `stacking` weighs the members' scores by held-out likelihood, `voting` averages their calibrated probabilities, and
    `bagging` votes among members that are each fitted to several random parts of the data.

    `predict` gives the class of least risk under `priors` ("equal", or shares by class) and `loss` ({true: {chosen:
    cost}}). `accepts` is False below `min_confidence`, and for a row further from every example than all but a
    `novelty` share of held-out rows were.

    After `fit`, `report_` holds figures on rows that neither the members nor their weights were fitted on.
    `suspects_` holds the rows whose labels look wrong, worst first, with `suspect_classes_` and `suspect_confidence_`.
    """

    rules = {  # noqa: RUF012
        "members": (
            lambda value: value is None or (isinstance(value, list | tuple | Mapping) and len(value) > 0),
            "some names, or names with settings",
        ),
        "method": one_of("stacking", "voting", "bagging"),
        "priors": either(one_of(None, "equal"), (lambda value: isinstance(value, Mapping), "shares by class")),
        "loss": (lambda value: value is None or isinstance(value, Mapping), "costs as {true: {chosen: cost}}"),
        "min_confidence": SHARE,
        "novelty": SHARE,
        "random_state": SEED,
    }
    scorer_: Judge

    def __init__(
        self,
        members: Sequence[str] | Mapping[str, Options] | None = None,
        *,
        method: str = "stacking",
        priors: str | Mapping[Any, float] | None = None,
        loss: Mapping[Any, Mapping[Any, float]] | None = None,
        min_confidence: float = 0.0,
        novelty: float = 0.01,
        random_state: int = 0,
    ) -> None:
        self.members, self.method, self.priors, self.loss = members, method, priors, loss
        self.min_confidence, self.novelty, self.random_state = min_confidence, novelty, random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows with the same value in `groups` (n,), such as copies of one picture, stay on one side of each split."""
        examples = self._examples(X, y)
        return self.fit_examples(examples, self.classes_, groups)

    def fit_examples(self, examples: Examples, classes: NDArray, groups: Any = None) -> Self:
        """`fit`, for labels that already count the `classes`, none of them -1."""
        self.classes_, self.n_features_in_, names = classes, examples.rows.width, [str(each) for each in classes]
        shift, loss = prior_shift(self.priors, names, examples.counts), loss_matrix(self.loss, names)
        members = create_members(self.members or default_members(len(examples), len(names)), self.random_state)
        small = len(examples) <= CROSS_VALIDATED_ROWS
        folds = self._folds(examples, groups, small)
        learners = [Bagged(each, self.random_state) if self.method == "bagging" else each for each in members.values()]
        watchers = [NoveltyLearner(self.random_state)] if self.novelty else []
        fitted = (cross_validate if small else hold_out)([*learners, *watchers], examples, folds)
        novelty, distances = fitted.pop() if watchers else (None, None)
        limit = 0.0 if distances is None else novelty_limit(distances, self.novelty)

        held = np.flatnonzero(folds >= 0)
        labels, scores = examples.labels[held], np.stack([scores for _, scores in fitted])
        evidence, weights = self._blend(fitted, labels)
        self.scorer_ = Judge(evidence, shift, loss, self.min_confidence, novelty, limit)  # type: ignore[arg-type]
        tested = self._tested(scores, labels, folds[held])
        self.report_ = {
            "examples": len(examples),
            **decision_report(labels, self.scorer_.weigh(tested, distances), names),
            "members": [
                {"name": name, "accuracy": float((each.argmax(axis=1) == labels).mean()), "used": bool(weight)}
                for name, each, weight in zip(members, scores, weights, strict=True)
            ],
        }
        self._suspect(examples, held, tested, [] if small else _trusted(list(members.values()), fitted))
        return self

    def accepts(self, X: Any) -> Any:
        """(n,) booleans: False where it abstains."""
        return self._map(X, Ensemble._accepted)

    def _accepted(self, rows: NDArray) -> NDArray:
        return self.scorer_.decide(rows).accepted

    def _predicted(self, rows: NDArray) -> NDArray:
        return self.classes_[replace(self.scorer_, novelty=None).decide(rows).best]

    def _folds(self, examples: Examples, groups: Any, small: bool) -> NDArray:
        count = len(examples)
        if groups is not None and np.shape(groups) != (count,):
            raise UsageError(f"There are {count} rows, but the groups have shape {np.shape(groups)}.")
        share = 1.0 if small else float(np.clip(HELD_SHARE * count, *HELD_ROWS)) / count
        folds = assign_folds(examples.labels, groups, share, self.random_state)
        if folds.max() < 0:
            raise UsageError(
                "No class has two examples that are not copies of each other, so none can be held out to calibrate "
                "and test on. Label at least two a class."
            )
        return folds

    def _blend(self, fitted: Fitted, labels: NDArray) -> tuple[Blend, NDArray]:
        vote = self.method != "stacking"
        weights = fit_weights(np.stack([scores for _, scores in fitted]), labels, vote=vote)
        used: list[Scorer] = [scorer for (scorer, _), weight in zip(fitted, weights, strict=True) if weight]
        return Blend(used, weights[weights > 0].tolist(), vote), weights

    def _tested(self, scores: NDArray, labels: NDArray, folds: NDArray) -> NDArray:
        """Log probabilities with each fold as the test set in turn, and the others as the validation set."""
        vote, tested = self.method != "stacking", np.empty_like(scores[0])
        for test in (folds == fold for fold in range(FOLDS)):
            tested[test] = blend(scores[:, test], fit_weights(scores[:, ~test], labels[~test], vote=vote), vote=vote)
        return tested

    def _suspect(self, examples: Examples, held: NDArray, tested: NDArray, trusted: Fitted) -> None:
        """Held-out rows are judged by the ensemble, and the rest by the members that do not learn labels by heart."""
        plain = Judge(self.scorer_.evidence, np.zeros(examples.classes, np.float32), None, 0, None, 0)
        opinions = np.column_stack([examples.labels, np.zeros(len(examples), np.float32)])
        if trusted:
            second = replace(plain, evidence=self._blend(trusted, examples.labels[held])[0])
            opinions = map_rows(examples.rows, _opinions, second)
        opinions[held] = _columns(plain.weigh(tested, None))
        doubted = np.flatnonzero(opinions[:, 0] != examples.labels)
        self.suspects_ = doubted[np.argsort(-opinions[doubted, 1], kind="stable")[:SUSPECTS]]
        self.suspect_classes_ = opinions[self.suspects_, 0].astype(np.int32)
        self.suspect_confidence_ = opinions[self.suspects_, 1].astype(np.float32)


def _trusted(members: Sequence[Classifier], fitted: Fitted) -> Fitted:
    return [each for member, each in zip(members, fitted, strict=True) if not member.memorises]


def _opinions(rows: NDArray, judge: Judge) -> NDArray:
    return _columns(judge.decide(rows))


def _columns(decisions: Decisions) -> NDArray:
    return np.column_stack([decisions.best.astype(np.float32), decisions.confidence])
