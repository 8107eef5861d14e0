"""Random forests, with scikit-learn's trees grown on the workers."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from imshard.learn.parameters import Count, Seed, with_settings
from imshard.learn.supervised.base import ProbabilisticClassifier
from imshard.learn.supervised.examples import Examples
from imshard.learn.supervised.scorers import Forest, Scorer

TREES_A_TASK = 10


@with_settings
class RandomForest(ProbabilisticClassifier):
    """Each tree is grown on a bootstrap sample of at most `max_samples` rows, and has one vote.

    Where the rows exceed what a task holds, each quarter of the forest draws its samples from another part of them.
    """

    n_trees: Count = 100
    _: KW_ONLY
    min_samples_leaf: Count = 1
    max_samples: Count = 20_000
    random_state: Seed = 0

    def learn(self, examples: Examples) -> Scorer:
        seeds, trees = np.random.default_rng(self.random_state).integers(2**31, size=self.n_trees), []
        for part in np.array_split(seeds, 1 if len(examples) <= examples.capacity else min(4, len(seeds))):
            jobs = [(self, part[start : start + TREES_A_TASK]) for start in range(0, len(part), TREES_A_TASK)]
            for grown in examples.map(_grow, jobs, examples.positions(examples.capacity, int(part[0]))):
                trees += grown
        columns, thresholds, children = zip(*trees, strict=True)
        roots = np.cumsum([0, *map(len, columns[:-1])], dtype=np.int32)
        children = tuple(each + root for each, root in zip(children, roots, strict=True))
        joined = np.concatenate(columns), np.concatenate(thresholds), np.concatenate(children)
        return Forest(roots, *joined, examples.classes)


def _grow(labels: NDArray, job: tuple[RandomForest, NDArray], rows: NDArray) -> list[tuple[Any, Any, Any]]:
    settings, seeds = job
    trees = []
    for seed in seeds:
        chosen = np.random.default_rng(seed).integers(len(rows), size=min(len(rows), settings.max_samples))
        model = DecisionTreeClassifier(
            max_features="sqrt", min_samples_leaf=settings.min_samples_leaf, random_state=int(seed)
        )
        tree = model.fit(rows[chosen], labels[chosen]).tree_
        winners = model.classes_[tree.value[:, 0].argmax(axis=1)].astype(np.int32)
        columns = np.where(tree.children_left < 0, -1 - winners, tree.feature).astype(np.int32)
        children = np.column_stack([tree.children_left, tree.children_right]).astype(np.int32)
        trees.append((columns, tree.threshold.copy(), children))
    return trees
