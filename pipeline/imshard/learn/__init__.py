"""Estimators with scikit-learn's contract, over NumPy, Dask or Zarr arrays that need not fit in memory."""

from imshard.lazy import on_first_use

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
    "match_clusters": "cluster_ids",
}

__all__ = list(_MODULES)
__getattr__ = on_first_use(__name__, _MODULES)


def __dir__() -> list[str]:
    return __all__
