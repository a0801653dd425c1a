"""Export of a model as an ONNX graph. Start reading at `exporting.to_onnx`.

The graph has three stages: `inputs` turns the columns into one float64 matrix, `trees` adds up the leaves with the
TreeEnsemble operator of ai.onnx.ml, and `outputs` applies the link. `sets` decides how splits on categories are stated,
and `derived` computes derived features.
"""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("to_onnx needs the package onnx. Install it, or gpuboost's extra of that name.") from error
