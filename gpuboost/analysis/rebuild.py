"""Rebuild a fit from its model: read rows as the fit read them, bin them alike, and recover its parameters."""

from typing import Any

from gpuboost.data.classes import encode_known
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.data.input.row_values import read_column
from gpuboost.data.input.tables import read_table
from gpuboost.model.model import Model
from gpuboost.params import BINNING_PARAMS, TREE_PER_OUTPUT, VECTOR_LEAVES
from gpuboost.utils.errors import blaming


def encode_rows(model: Model, rows: EvalSet) -> EvalSet:
    """Return the rows with X as a `Table` of the model's inputs and category codes, and classes as indices."""
    table = read_table(rows.X, model.schema)
    table.check_width(model.schema.n_inputs, "the model")
    table.check_trainable()
    y = rows.y
    if model.classes is not None and not model.is_one_versus_all:  # that takes a column for each class
        y = encode_known(read_column(y, "y", table.n_rows), model.classes)
    return rows._replace(X=read_table(table, categories=model.schema.inputs.categories), y=y)


def encode_eval_sets(model: Model, eval_set: Any) -> dict[str, EvalSet]:
    """Apply `encode_rows` to each entry of a user's `eval_set`, and return them by name."""
    sets = name_eval_sets(eval_set)
    for name, rows in sets.items():
        with blaming(f"the eval_set {name}"):
            sets[name] = encode_rows(model, rows)
    return sets


def bin_rows(model: Model, rows: EvalSet, device: str, n_jobs: int) -> Dataset:
    """Bin rows with the model's `max_bin`, and its categorical and derived features. The labels must be encoded."""
    schema = model.schema
    data = Dataset(
        **rows._replace(X=read_table(rows.X, schema))._asdict(),
        categorical_features=[feature for feature, known in enumerate(schema.inputs.categories) if known is not None],
        max_bin=model.params["max_bin"],
        device=device,
        n_jobs=n_jobs,
        keep_values=bool(schema.derived),
    )
    return with_derived(data, schema.derived_for(data.categories)) if schema.derived else data


def refit_params(model: Model) -> dict[str, Any]:
    """Return the parameters that grow the model's number of rounds again, silently, on the result of `bin_rows`."""
    params = {name: value for name, value in model.training_params.items() if name not in BINNING_PARAMS}
    if groups := params.get("interaction_constraints"):  # X may lack the names
        indices = {name: index for index, name in enumerate(model.names)}
        params["interaction_constraints"] = [[indices.get(feature, feature) for feature in group] for group in groups]
    params["multi_strategy"] = VECTOR_LEAVES if model.forest.has_vector_leaves else TREE_PER_OUTPUT
    params.pop("effort", None)  # the model's recipe is to be repeated, not searched for
    return params | {"n_estimators": model.forest.n_rounds, "early_stopping_rounds": None, "verbose": False}


def check_targets_match(model: Model, rows: EvalSet, n_outputs: int) -> None:
    """Raise ValueError if the rows' labels, which make `n_outputs`, or their base margin do not suit the model."""
    if n_outputs != model.forest.n_outputs:
        raise ValueError(f"The model has {model.forest.n_outputs} outputs, but this y makes {n_outputs}.")
    if rows.base_margin is None and model.params["base_score"] is None:
        raise ValueError("The model was fitted with a base_margin, so these rows need one too.")
