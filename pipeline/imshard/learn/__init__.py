"""Estimators with scikit-learn's contract, over NumPy, Dask or Zarr arrays that need not fit in memory."""

from importlib import import_module
from typing import Any

_MODULES = {
    "FactorAnalysis": "projections",
    "FisherLDA": "projections",
    "PCA": "projections",
    "FisherSelector": "selection",
    "VarianceSelector": "selection",
    "FuzzyCMeans": "clusterers",
    "KMeans": "clusterers",
    "SelfOrganizingMap": "clusterers",
    "GaussianMixture": "densities",
    "OutlierDetector": "densities",
    "GaussianBayes": "supervised.bayes",
    "NaiveBayes": "supervised.bayes",
    "LeastSquares": "supervised.kernels",
    "NearestNeighbours": "supervised.nearest",
    "ParzenWindows": "supervised.nearest",
    "SVM": "supervised.svm",
    "MultilayerPerceptron": "supervised.network",
    "RandomForest": "supervised.forest",
    "GlyphTree": "glyph_tree",
    "Ensemble": "supervised.ensemble",
    "Estimator": "base",
    "RowBlocks": "blocks",
    "choose_k": "criteria",
    "cluster_criteria": "criteria",
    "label_agreement": "agreement",
    "match_clusters": "identity",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
