"""Reads and writes the objective and the base score, which is the intercept on the scale of predictions."""

import json
from typing import Any

import numpy as np

from gpuboost.model.fields import require
from gpuboost.objectives import OBJECTIVES, make_objective
from gpuboost.objectives.regression import LogLink
from gpuboost.params import FIELDS
from gpuboost.xgboost_format.conventions import EXPECTILE_NAME, FOREIGN_OBJECTIVES, MIN_GAP
from gpuboost.xgboost_format.documents import Document

LOGISTIC = ("reg:logistic", "binary:logistic")
# XGBoost clips below 1e-6, and near 1 readers that work in float32 and in float64 come to different margins.
SAFE_LOGITS = (-13.0, 7.0)
SAFE_LOGARITHMS = (-13.0, 80.0)
WEIGHTED = "reg_loss_param", ["scale_pos_weight"]
SECTIONS: dict[str, tuple[str, list[str]]] = {
    **dict.fromkeys(["reg:squarederror", "reg:gamma", *LOGISTIC, "binary:logitraw"], WEIGHTED),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], ("softmax_multiclass_param", ["num_class"])),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], ("lambdarank_param", [])),
    "reg:pseudohubererror": ("pseudo_huber_param", ["huber_slope"]),
    "reg:quantileerror": ("quantile_loss_param", ["quantile_alpha"]),
    EXPECTILE_NAME: ("expectile_loss_param", ["expectile_alpha"]),
    "count:poisson": ("poisson_regression_param", ["max_delta_step"]),
    "reg:tweedie": ("tweedie_regression_param", ["tweedie_variance_power"]),
    "survival:aft": ("aft_loss_param", ["aft_loss_distribution", "aft_loss_distribution_scale"]),
}


def write_objective(params: dict[str, Any]) -> Document:
    """Return the document's section "objective". A custom one is written as squared error: neither has a link."""
    name = "reg:squarederror" if params["objective"] == "custom" else params["objective"]
    if name not in SECTIONS:
        return {"name": name}
    if name == "reg:quantileerror" and (np.diff(make_objective(params).settings) < 0).any():
        raise ValueError(
            f"XGBoost needs an ascending quantile_alpha, not {params['quantile_alpha']}. Sort it and refit."
        )
    section, keys = SECTIONS[name]
    settings = {key: str(params[key] if key in params else FIELDS[key].default) for key in keys}
    return {"name": name, section: settings}


def read_objective(stated: Document) -> dict[str, Any]:
    """Return gpuboost's parameters for that section. Objectives that only the emulation has count as custom."""
    name = stated["name"].replace("reg:linear", "reg:squarederror")
    if name in FOREIGN_OBJECTIVES:
        return {"objective": "custom"}
    require(name in OBJECTIVES, f"gpuboost lacks its objective, {name}")
    section, keys = SECTIONS.get(name, ("", []))
    if section == "reg_loss_param" and OBJECTIVES[name].setting_name is None:
        keys = []
    texts = {key: text for key, text in stated.get(section, {}).items() if key in keys and key != "num_class"}
    settings = {key: text if key == "aft_loss_distribution" else read_numbers(text) for key, text in texts.items()}
    return {"objective": name} | settings


def read_numbers(text: str) -> Any:
    """Parse a float32 number, or a bracketed list of them, as the shortest decimals that stand for them."""
    values = np.array(json.loads(text.replace("(", "[").replace(",)", ")").replace(")", "]")), np.float32).ravel()
    numbers = [float(str(value)) for value in values]
    return numbers[0] if len(numbers) == 1 else numbers


def write_base_score(intercept: np.ndarray, objective: str) -> tuple[str, np.ndarray]:
    """Return the text of `base_score`, and what the trees must add to each output's margin.

    That rest is the part of the intercept that float32 cannot bring through the link.
    """
    if objective in LOGISTIC:
        scores = 1 / (1 + np.exp(-intercept.clip(*SAFE_LOGITS)))
    else:
        scores = np.exp(intercept.clip(*SAFE_LOGARITHMS)) if _has_log_link(objective) else intercept
    scores = scores.astype(np.float32)
    rest = intercept - _link(scores, objective)
    texts = [f"{score:.8e}" for score in scores.tolist()]
    is_shared = len(set(texts)) == 1  # XGBoost before 3.1 reads only a plain number
    is_rounding = np.abs(rest) < 2e-7 * np.maximum(np.abs(intercept), 5)
    return texts[0] if is_shared else f"[{','.join(texts)}]", np.where(is_rounding, 0, rest)


def read_base_score(text: str, objective: str, n_outputs: int, version: list[int]) -> tuple[Any, np.ndarray]:
    """Return the parameter `base_score` and the intercept, clipped as that version of XGBoost clips them."""
    stated = read_numbers(text)
    scores = np.array(stated, np.float32, ndmin=1)
    require(len(scores) in (1, n_outputs), "base_score does not match the outputs")
    if objective in LOGISTIC and version >= [3, 2]:
        scores = np.where((scores >= 0) & (scores <= 1), scores.clip(1e-6, 1 - 1e-6), scores)
        stated = read_numbers(str(scores.tolist()))
    if objective in ("count:poisson", "reg:tweedie") and version >= [3, 5]:
        scores = np.maximum(scores, np.float32(1e-6))
        stated = read_numbers(str(scores.tolist()))
    with np.errstate(all="ignore"):
        return stated, _link(np.resize(scores, n_outputs), objective)


def _link(scores: np.ndarray, objective: str) -> np.ndarray:
    """Return the margins of float32 scores. XGBoost takes the odds in float32, which shows near a probability of 1."""
    if objective in LOGISTIC:
        return -np.log((1 / scores - 1).astype(np.float64)) + 0.0
    if objective == EXPECTILE_NAME:
        gaps = np.maximum(np.diff(scores).astype(np.float64) - MIN_GAP, MIN_GAP)
        return np.append(scores[0], gaps + np.log(-np.expm1(-gaps)))
    return np.log(scores.astype(np.float64)) if _has_log_link(objective) else scores.astype(np.float64)


def _has_log_link(objective: str) -> bool:
    return isinstance(OBJECTIVES.get(objective), LogLink)
