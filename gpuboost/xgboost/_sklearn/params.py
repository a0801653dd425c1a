"""The estimators' parameters, as scikit-learn must see them."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

# These are for the estimator itself, and the others for its booster.
ESTIMATOR_DEFAULTS: dict[str, Any] = {"missing": np.nan, "enable_categorical": True} | dict.fromkeys(
    ["n_estimators", "importance_type", "feature_types", "feature_weights", "early_stopping_rounds", "callbacks"]
)
DEFAULTS = ESTIMATOR_DEFAULTS | dict.fromkeys(
    [
        *("objective", "base_score", "booster", "tree_method", "multi_strategy", "num_parallel_tree", "eval_metric"),
        *("learning_rate", "max_depth", "max_leaves", "max_bin", "grow_policy", "scale_pos_weight"),
        *("gamma", "min_child_weight", "max_delta_step", "reg_alpha", "reg_lambda"),
        *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
        *("monotone_constraints", "interaction_constraints", "max_cat_to_onehot", "max_cat_threshold"),
        *("random_state", "device", "n_jobs", "verbosity", "validate_parameters"),
    ]
)


def spelled_out[Init: Callable[..., None]](init: Init) -> Init:
    """List every parameter in the signature, which scikit-learn, editors and `help` read."""
    first, *declared, rest = inspect.signature(init).parameters.values()
    named = {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in DEFAULTS.items()
    }
    named |= {parameter.name: parameter for parameter in declared}
    init.__signature__ = inspect.Signature([first, *named.values(), rest])  # type: ignore[attr-defined]
    return init


class Parametrised(BaseEstimator):
    """An estimator with XGBoost's parameters. Other keywords are kept in `kwargs`, and go to the booster."""

    @spelled_out
    def __init__(self, **kwargs: Any) -> None:
        for name, default in DEFAULTS.items():
            setattr(self, name, kwargs.pop(name, default))
        if kwargs:
            self.kwargs = kwargs

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """List the parameters of all base classes too, since a user's subclass passes them on as `**kwargs`."""
        inits = [vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base)]
        listed = [parameter for init in inits for parameter in list(inspect.signature(init).parameters.values())[1:]]
        return sorted(
            {
                parameter.name
                for parameter in listed
                if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD)
            }
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those in `kwargs`.

        Parameters
        ----------
        deep : bool, default True
            Include the parameters of any that is itself an estimator.

        Returns
        -------
        dict

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.XGBRegressor(max_depth=2).get_params()["max_depth"]
        2
        """
        return super().get_params(deep) | vars(self).get("kwargs", {})

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params
            New values by name. A name that the constructor does not list is kept in `kwargs`.

        Returns
        -------
        self
        """
        listed = self._get_param_names()
        for name, value in params.items():
            if name in listed:
                setattr(self, name, value)
            else:
                self.kwargs = vars(self).get("kwargs", {}) | {name: value}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that go to `train`, as a dict.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> params = xgb.XGBRegressor(max_depth=2).get_xgb_params()
        >>> params["max_depth"], "n_estimators" in params
        (2, False)
        """
        params = self.get_params(deep=False)
        if isinstance(source := params["random_state"], np.random.RandomState | np.random.Generator):
            params["random_state"] = int.from_bytes(source.bytes(4)) >> 1  # 31 random bits
        return {name: value for name, value in params.items() if name not in ESTIMATOR_DEFAULTS and not callable(value)}

    def get_num_boosting_rounds(self) -> int:
        """Return the number of rounds that `fit` asks for.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.XGBRegressor().get_num_boosting_rounds()
        100
        """
        return 100 if self.n_estimators is None else self.n_estimators
