"""The classifiers that an ensemble can name, and those that it takes by default."""

from collections.abc import Mapping, Sequence
from typing import Any

import imshard.learn
from imshard.config.checking import nearest
from imshard.errors import UsageError
from imshard.learn.base import Estimator
from imshard.learn.supervised.base import Classifier
from imshard.learn.supervised.examples import MANY_CLASSES, Examples
from imshard.learn.supervised.scorers import Mean, SavedEstimator, Scorer

Options = Mapping[str, Any]

MEMBERS: dict[str, tuple[str, Options]] = {
    "gaussian": ("GaussianBayes", {}),
    "quadratic": ("GaussianBayes", {"covariance": "full"}),
    "naive_bayes": ("NaiveBayes", {}),
    "multinomial": ("NaiveBayes", {"distribution": "multinomial"}),
    "bernoulli": ("NaiveBayes", {"distribution": "bernoulli"}),
    "adaline": ("LeastSquares", {"kernel": "linear"}),
    "polynomial": ("LeastSquares", {"kernel": "polynomial"}),
    "least_squares": ("LeastSquares", {}),
    "neighbours": ("NearestNeighbours", {}),
    "parzen": ("ParzenWindows", {}),
    "svm": ("SVM", {}),
    "linear_svm": ("SVM", {"kernel": "linear"}),
    "polynomial_svm": ("SVM", {"kernel": "polynomial"}),
    "logistic": ("SVM", {"kernel": "linear", "loss": "logistic", "C": 100.0}),
    "perceptron": ("SVM", {"kernel": "linear", "loss": "perceptron"}),
    "network": ("MultilayerPerceptron", {}),
    "forest": ("RandomForest", {}),
    "glyph_tree": ("GlyphTree", {}),
}
"""Each name's class in `imshard.learn`, and where its settings differ from that class's defaults."""

FEW_A_CLASS = 20
BAGS, BAG_SHARE = 8, 0.63
MANY_ROWS, MOST_PAIRED_CLASSES = 100_000, 40
"""The limits of `svm` as a default: it is exact up to so many rows, and has a machine for each pair of classes."""


def default_members(count: int, classes: int) -> dict[str, Options]:
    """Few examples call for smooth models. Very many call for those that learn in one pass or from a sample."""
    few = count < FEW_A_CLASS * classes
    if classes > MANY_CLASSES:  # Every landmark and hidden unit costs a product for each class.
        narrow = {"hidden": (256,), "learning_rate": 0.3, "n_epochs": 4}
        return {"gaussian": {}, "adaline": {}, "parzen": {}} if few else {"gaussian": {}, "network": narrow}
    if few:
        return {"gaussian": {}, "least_squares": {}, "parzen": {}}
    if count > MANY_ROWS:
        return {"gaussian": {}, "least_squares": {"n_landmarks": 512}, "network": {"n_epochs": 5}}
    return {"gaussian": {}, "svm" if classes <= MOST_PAIRED_CLASSES else "least_squares": {}, "network": {}}


def create_members(chosen: Sequence[str] | Mapping[str, Options], seed: int) -> dict[str, Classifier]:
    """Classifiers by name, with their settings checked."""
    members = {}
    for name in chosen:
        if name not in MEMBERS:
            raise UsageError(f"Unknown classifier '{name}'. {nearest(str(name), MEMBERS)}")
        kind, preset = MEMBERS[name]
        member = getattr(imshard.learn, kind)(**preset)
        known, options = member.get_params(), (chosen[name] or {}) if isinstance(chosen, Mapping) else {}
        for option in options:
            if option not in known:
                raise UsageError(f"The classifier '{name}' has no setting '{option}'. {nearest(option, known)}")
        member.set_params(**({"random_state": seed} if "random_state" in known else {}) | dict(options))
        member.check_settings()
        members[name] = member if isinstance(member, Classifier) else AdaptedEstimator(member)
    return members


class AdaptedEstimator(Classifier):
    """Any other estimator that has `predict_proba`, fitted on one worker."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def learn(self, examples: Examples) -> Scorer:
        return examples.map(_fit_adapted, [self.estimator], examples.positions(examples.capacity, 0))[0]


def _fit_adapted(labels: Any, estimator: Any, rows: Any) -> SavedEstimator:
    return SavedEstimator(type(estimator)(**estimator.get_params()).fit(rows, labels).to_arrays())


class Bagged(Classifier):
    """The mean score of fits to random parts of the rows, each as large as a bootstrap sample's distinct rows."""

    def __init__(self, member: Classifier, seed: int) -> None:
        self.member, self.seed = member, seed

    def learn(self, examples: Examples) -> Scorer:
        bags = (examples.positions(round(BAG_SHARE * len(examples)), self.seed + bag) for bag in range(BAGS))
        return Mean([self.member.learn(examples.only(bag)) for bag in bags])
