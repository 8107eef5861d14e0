"""How well clusters agree with known classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from imshard.errors import UsageError


@dataclass(frozen=True)
class Agreement:
    """Purity, normalised mutual information and the adjusted Rand index. Each is 1 where clusters are classes."""

    purity: float
    nmi: float
    ari: float


def label_agreement(classes: Any, clusters: Any) -> Agreement:
    """Compare two labellings (n,) of the same rows. Purity is the share of rows in their cluster's commonest class."""
    classes, clusters = np.asarray(classes), np.asarray(clusters)
    if classes.ndim != 1 or classes.shape != clusters.shape or not len(classes):
        raise UsageError(f"Expected one class and one cluster a row, not shapes {classes.shape} and {clusters.shape}.")
    return Agreement(
        float(contingency_matrix(classes, clusters, sparse=True).max(axis=0).sum() / len(classes)),
        float(normalized_mutual_info_score(classes, clusters)),
        float(adjusted_rand_score(classes, clusters)),
    )
