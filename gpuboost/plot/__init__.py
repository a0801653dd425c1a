"""Pictures of a model, drawn with matplotlib. `import gpuboost` does not load them."""

from gpuboost.plot.curves import learning_curves
from gpuboost.plot.dependence import partial_dependence
from gpuboost.plot.diagnoses import diagnosis
from gpuboost.plot.features import importance, shap_summary
from gpuboost.plot.trees import tree

__all__ = ["diagnosis", "importance", "learning_curves", "partial_dependence", "shap_summary", "tree"]
