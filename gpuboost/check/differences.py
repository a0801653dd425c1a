"""Compares the CPU's results with the GPU's bit for bit, and describes the first difference."""

import numpy as np

from gpuboost.booster import Booster
from gpuboost.trees.forest import Forest


def model_difference(cpu: Booster, gpu: Booster) -> str | None:
    """Describe the first difference between two models, in the intercept, the trees or the scores, or return None."""
    expected, found = cpu.model.forest, gpu.model.forest
    if difference := array_difference(expected.intercept, found.intercept):
        return f"intercept, {difference}"
    for tree in range(min(expected.n_trees, found.n_trees)):
        if difference := _tree_difference(expected, found, tree):
            return f"tree {tree}, {difference}"
    if expected.n_trees != found.n_trees:
        return _both("number of trees", expected.n_trees, found.n_trees)
    if expected.leaf_vectors is not None and found.leaf_vectors is not None:
        difference = array_difference(expected.leaf_vectors, found.leaf_vectors)
        if difference:
            return f"leaf vectors, {difference}"
    found_scores = gpu.evals_result()
    for name, metrics in cpu.evals_result().items():
        for metric, scores in metrics.items():
            if difference := array_difference(np.array(scores), np.array(found_scores[name][metric])):
                return f"{metric} by round, {difference}"
    return None


def array_difference(cpu: np.ndarray, gpu: np.ndarray) -> str | None:
    """Describe the first entry whose bits differ, and say how many do. Return None if none does."""
    if (cpu.shape, cpu.dtype) != (gpu.shape, gpu.dtype):
        return _both("type and shape", f"{cpu.dtype} {cpu.shape}", f"{gpu.dtype} {gpu.shape}")
    differs = _bits(cpu) != _bits(gpu)
    if not differs.any():
        return None
    index = np.unravel_index(differs.argmax(), differs.shape)
    place = f"{differs.sum():,} of {differs.size:,} values, first at {list(map(int, index))}"
    return _both(place, _show(cpu[index]), _show(gpu[index]))


def _tree_difference(cpu: Forest, gpu: Forest, tree: int) -> str | None:
    """Describe the first node in which a tree differs between the devices, or return None."""
    expected, found = (forest.nodes[forest.offsets[tree] : forest.offsets[tree + 1]] for forest in (cpu, gpu))
    for number, (cpu_node, gpu_node) in enumerate(zip(expected, found, strict=False)):
        for name in expected.dtype.names or ():
            if cpu_node[name].tobytes() != gpu_node[name].tobytes():
                return _both(f"node {number}, {name}", _show(cpu_node[name]), _show(gpu_node[name]))
        if (index := cpu_node["set"]) >= 0 and cpu.sets[index] != gpu.sets[index]:
            sets = (f"{bits.hex()} (out of fold: {flag})" for bits, flag in (cpu.sets[index], gpu.sets[index]))
            return _both(f"node {number}, categories", *sets)
    return None if len(expected) == len(found) else _both("number of nodes", len(expected), len(found))


def _bits(values: np.ndarray | np.generic) -> np.ndarray:
    """View values as integers, so that NaN equals NaN and 0.0 differs from -0.0."""
    return np.asarray(values).view(f"u{values.itemsize}")


def _show(value: np.ndarray | np.generic) -> str:
    return f"{value.item()!r} ({int(_bits(value)):#x})" if value.dtype.kind == "f" else str(value)


def _both(place: str, cpu: object, gpu: object) -> str:
    return f"{place}: CPU {cpu}, GPU {gpu}"
