"""An ONNX graph under construction."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
# Those of ONNX 1.16, the first release that has TreeEnsemble.
IR_VERSION = 10
OPSETS = {"": 21, ML_DOMAIN: 5}
ROWS = "n_rows"  # the free dimension of every input and output


class Graph:
    """Collects the nodes of a graph, and gives each value a name that no column has.

    A value is passed around as its name. The nodes go straight into `proto`, since a large model is slow to copy.
    """

    def __init__(self, column_names: Iterable[str]) -> None:
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        self.proto = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets, producer_name="gpuboost")
        self.proto.graph.name = "gpuboost"
        self._names = set(column_names)

    def new_name(self, wanted: str) -> str:
        """Reserve a name: `wanted`, with as many underscores after it as make it unique."""
        while wanted in self._names:
            wanted += "_"
        self._names.add(wanted)
        return wanted

    def add_input(self, name: str, dtype: np.dtype, row_shape: tuple[int, ...] = ()) -> str:
        self.proto.graph.input.append(_describe(name, dtype, row_shape))
        return name

    def add_output(self, name: str, value: str, dtype: np.dtype, row_shape: tuple[int, ...] = ()) -> None:
        name = self.new_name(name)
        self.proto.graph.node.add(op_type="Identity", input=[value], output=[name])
        self.proto.graph.output.append(_describe(name, dtype, row_shape))

    def add(self, operator: str, *inputs: str | np.ndarray, n_results: int = 1, **attributes: Any) -> str:
        """Add a node, and return its first result.

        An input is a value's name or a constant array. An attribute is a number, an array for a tensor, or a list of
        integers.
        """
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        results = [self.new_name(f"{operator}_{len(self._names)}") for _ in range(n_results)]
        domain = ML_DOMAIN if operator in ML_OPERATORS else ""
        node = self.proto.graph.node.add(op_type=operator, domain=domain, input=names, output=results)
        for key, value in attributes.items():
            if isinstance(value, list):  # `make_attribute` would check the type of each of millions of items
                node.attribute.add(name=key, type=onnx.AttributeProto.INTS, ints=value)
            elif isinstance(value, np.ndarray):
                node.attribute.add(name=key, type=onnx.AttributeProto.TENSOR, t=numpy_helper.from_array(value))
            else:
                node.attribute.append(helper.make_attribute(key, value))
        return results[0]

    def cast(self, value: str, dtype: type) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def as_column(self, vector: str) -> str:
        """Reshape (n_rows,) to (n_rows, 1)."""
        return self.add("Unsqueeze", vector, np.array([1], np.int64))

    def column_of(self, matrix: str, index: int) -> str:
        """Take one column of a matrix, in the shape (n_rows,)."""
        return self.add("Gather", matrix, np.array(index, np.int64), axis=1)

    def add_constant(self, array: np.ndarray) -> str:
        name = self.new_name(f"constant_{len(self._names)}")
        self.proto.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _describe(name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [ROWS, *row_shape])


def check_text(texts: Iterable[str], subject: str) -> None:
    """Refuse text that UTF-8, the encoding of ONNX's strings, cannot hold. That is text with a lone surrogate."""
    for text in texts:
        if text.encode(errors="replace").decode() != text:
            raise ValueError(f"ONNX cannot hold {subject} {text!r}, which is not valid Unicode.")
