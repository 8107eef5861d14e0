"""Several classifiers as one, with calibrated probabilities, Bayes decisions and a held-out report."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.blocks import map_rows
from imshard.learn.parameters import Rule, Seed, Share, either, one_of, with_settings
from imshard.learn.supervised.base import ProbabilisticClassifier
from imshard.learn.supervised.decision import DecisionRule, Decisions, Novelty, prior_shift, risk_of
from imshard.learn.supervised.examples import Examples, assign_folds
from imshard.learn.supervised.folds import Fold, RowsWithout, cross_validate, hold_out
from imshard.learn.supervised.held_out import HeldOutResults, evaluate_folds, weigh_members
from imshard.learn.supervised.members import Bagged, Options, create_members, default_members
from imshard.learn.supervised.novelty import NoveltyLearner, novelties_of, novelty_limit
from imshard.learn.supervised.report import decision_report
from imshard.learn.supervised.scorers import Blend, Scorer

CROSS_VALIDATED_ROWS = 10_000
HELD_SHARE, HELD_ROWS = 0.06, (2000, 20_000)
SUSPECTS = 10_000

MEMBERS: Rule = (
    lambda value: value is None or (isinstance(value, list | tuple | Mapping) and len(value) > 0),
    "some names, or names with settings",
)
PRIORS: Rule = either(one_of(None, "equal"), (lambda value: isinstance(value, Mapping), "shares by class"))
COSTS: Rule = (lambda value: value is None or isinstance(value, Mapping), "costs as {true: {chosen: cost}}")


@with_settings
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

    members: Annotated[Sequence[str] | Mapping[str, Options] | None, MEMBERS] = None
    _: KW_ONLY
    method: Annotated[str, one_of("stacking", "voting", "bagging")] = "stacking"
    priors: Annotated[str | Mapping[Any, float] | None, PRIORS] = None
    loss: Annotated[Mapping[Any, Mapping[Any, float]] | None, COSTS] = None
    min_confidence: Share = 0.0
    novelty: Share = 0.01
    random_state: Seed = 0
    scorer_: DecisionRule = field(init=False)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows with the same value in `groups` (n,), such as copies of one picture, stay on one side of each split."""
        examples = self._examples(X, y)
        return self.fit_examples(examples, self.classes_, groups)

    def fit_examples(
        self, examples: Examples, classes: NDArray, groups: Any = None, *, respace: RowsWithout | None = None
    ) -> Self:
        """`fit`, for labels that already count the `classes`, none of them -1.

        Give `respace` if the rows come from a transform that was fitted to them, and would flatter the held-out ones.
        """
        self.classes_, self.n_features_in_, names = classes, examples.rows.width, [str(each) for each in classes]
        shift, risk = prior_shift(self.priors, names, examples.counts), risk_of(self.loss, names)
        members = create_members(self.members or default_members(len(examples), len(names)), self.random_state)
        small = len(examples) <= CROSS_VALIDATED_ROWS
        fit = partial(cross_validate if small else hold_out, examples, self._folds(examples, groups, small))
        learners = [Bagged(each, self.random_state) if self.method == "bagging" else each for each in members.values()]
        novelty_learners = [NoveltyLearner(self.random_state)] if self.novelty else []
        final, watched = fit([*learners, *novelty_learners], respace)
        folds = [replace(fold, scorers=fold.scorers[: len(members)]) for fold in watched]

        evidence, weights = self._blend(final, folds, range(len(members)))
        self.scorer_ = DecisionRule(evidence, shift, risk, self.min_confidence)
        results = evaluate_folds(self.scorer_, folds, vote=evidence.vote)
        decisions = results.decisions
        if novelty_learners:
            novelties = novelties_of(watched)
            limit = novelty_limit(novelties, self.novelty)
            if (
                respace
            ):  # A transform that has lost a fold also places known classes worse, which would let strangers in.
                limit = min(limit, novelty_limit(novelties_of(fit(novelty_learners, None)[1]), self.novelty))
            self.scorer_ = replace(self.scorer_, novelty=cast(Novelty, final[-1]), max_novelty=limit)
            decisions = decisions.refusing(novelties[:, 0] > limit)
        self.report_ = {
            "examples": len(examples),
            **decision_report(examples.labels[results.positions], decisions, names),
            "members": [
                {"name": name, "accuracy": float(right.mean()), "used": bool(weight)}
                for name, right, weight in zip(members, results.right, weights, strict=True)
            ],
        }
        trusted = [number for number, member in enumerate(members.values()) if not (small or member.memorises)]
        self._suspect(examples, results, self._blend(final, folds, trusted)[0] if trusted else None)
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

    def _blend(self, final: list[Scorer], folds: Sequence[Fold], members: Sequence[int]) -> tuple[Blend, NDArray]:
        vote = self.method != "stacking"
        weights = weigh_members(folds, members, vote=vote)
        used = [final[member] for member, weight in zip(members, weights, strict=True) if weight]
        return Blend(used, weights[weights > 0].tolist(), vote), weights

    def _suspect(self, examples: Examples, results: HeldOutResults, trusted: Blend | None) -> None:
        """Held-out rows are judged by the ensemble, and the rest by the members that do not learn labels by heart."""
        opinions = np.column_stack([examples.labels, np.zeros(len(examples), np.float32)])
        if trusted:
            opinions = map_rows(examples.rows, _opinions, DecisionRule.plain(trusted, examples.classes))
        opinions[results.positions] = _columns(results.opinions)
        doubted = np.flatnonzero(opinions[:, 0] != examples.labels)
        self.suspects_ = doubted[np.argsort(-opinions[doubted, 1], kind="stable")[:SUSPECTS]]
        self.suspect_classes_ = opinions[self.suspects_, 0].astype(np.int32)
        self.suspect_confidence_ = opinions[self.suspects_, 1].astype(np.float32)


def _opinions(rows: NDArray, rule: DecisionRule) -> NDArray:
    return _columns(rule.decide(rows))


def _columns(decisions: Decisions) -> NDArray:
    return np.column_stack([decisions.best.astype(np.float32), decisions.confidence])
