from . import pruning as pruning
from .agreement import label_agreement as label_agreement
from .assign import nearest_centre as nearest_centre
from .base import Estimator as Estimator
from .blocks import RowBlocks as RowBlocks
from .cluster_ids import match_clusters as match_clusters
from .clusterers import FuzzyCMeans as FuzzyCMeans, KMeans as KMeans, SelfOrganizingMap as SelfOrganizingMap
from .criteria import choose_k as choose_k, cluster_criteria as cluster_criteria
from .densities import GaussianMixture as GaussianMixture, OutlierDetector as OutlierDetector
from .glyph_tree import GlyphTree as GlyphTree
from .kohonen import fit_map as fit_map
from .lloyd import fit_centres as fit_centres
from .projections import PCA as PCA, FactorAnalysis as FactorAnalysis, FisherLDA as FisherLDA
from .selection import FisherSelector as FisherSelector, VarianceSelector as VarianceSelector
from .supervised.bayes import GaussianBayes as GaussianBayes, NaiveBayes as NaiveBayes
from .supervised.decision import DecisionRule as DecisionRule
from .supervised.ensemble import Ensemble as Ensemble
from .supervised.examples import Examples as Examples
from .supervised.forest import RandomForest as RandomForest
from .supervised.kernels import LeastSquares as LeastSquares
from .supervised.members import create_members as create_members, default_members as default_members
from .supervised.nearest import NearestNeighbours as NearestNeighbours, ParzenWindows as ParzenWindows
from .supervised.network import MultilayerPerceptron as MultilayerPerceptron
from .supervised.svm import SVM as SVM
