"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.ntk._cv import TreeNTKClassifierCV, TreeNTKRegressorCV
from treecore.ntk._descent import KernelGradientDescent
from treecore.ntk._encoder import Encoder
from treecore.ntk._estimators import TreeNTKClassifier, TreeNTKRegressor
from treecore.ntk._gaussian_process import TreeNTK
from treecore.ntk._kernel import Kernel
from treecore.ntk._mkl import TreeMKLClassifier
from treecore.ntk._soft import SoftTreeEnsembleClassifier, SoftTreeEnsembleRegressor

CLASSES: dict[str, type] = {
    "KernelGradientDescent": KernelGradientDescent,
    "KernelOptions": Kernel,
    "KernelTableEncoder": Encoder,
    "SoftTreeEnsembleClassifier": SoftTreeEnsembleClassifier,
    "SoftTreeEnsembleRegressor": SoftTreeEnsembleRegressor,
    "TreeMKLClassifier": TreeMKLClassifier,
    "TreeNTK": TreeNTK,
    "TreeNTKClassifier": TreeNTKClassifier,
    "TreeNTKClassifierCV": TreeNTKClassifierCV,
    "TreeNTKRegressor": TreeNTKRegressor,
    "TreeNTKRegressorCV": TreeNTKRegressorCV,
}
