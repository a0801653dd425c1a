"""Rules add up to the model, and read as they act."""

import math

import numpy as np
import pandas as pd
import pytest

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRegressor
from tests.support.boxes import NOT_A, A, B, fit_messy, messy_table, sum_of_boxes, unseen_rows


def passes(rule, X, known=range(11)):
    inside = np.ones(len(X), bool)
    for condition in rule.conditions:
        x = X[:, int(condition.feature[1:])]
        if condition.categories is None:
            above, below = condition.low is None or x >= condition.low, condition.high is None or x < condition.high
            inside &= np.where(np.isnan(x), condition.missing, above & below)
        else:
            inside &= np.where(np.isin(x, known), np.isin(x, condition.categories), condition.missing)
    return inside


def passes_as_printed(rule, row):
    """The text is Python, but for the words on missing values."""
    text, names = rule.text, {f"f{feature}": value for feature, value in enumerate(row.tolist())}
    for condition in rule.conditions:
        name, own = condition.feature, str(condition)
        code = (
            own.replace("is not missing", "is known")
            .replace("and not", f"and {name} not")
            .replace("is missing", f"!= {name}")
        )
        text = text.replace(own, code.replace("is known", f"== {name}").replace("or missing", f"or {name} != {name}"))
    return eval(text, names | {"inf": math.inf})


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_rows_rules_add_up_to_its_margin(n_outputs):
    booster, X = fit_messy(n_outputs), unseen_rows()
    rules = booster.rules()
    margins = np.zeros((len(X), n_outputs)) + rules.intercept
    for rule in rules:
        margins[:, rule.output] += rule.weight * passes(rule, X)
    np.testing.assert_allclose(margins, booster.predict_outputs(X), atol=1e-12)


def test_the_text_holds_for_the_same_rows():
    X = unseen_rows()[50:110].astype(np.float32).astype(float)
    for rule in fit_messy().rules():
        assert [passes_as_printed(rule, row) for row in X] == passes(rule, X).tolist(), rule.text


def test_shares_are_those_of_the_training_rows_and_set_the_order():
    rules, X = fit_messy().rules(), messy_table(600, 0)[0]
    assert [rule.share for rule in rules] == pytest.approx([passes(rule, X).mean() for rule in rules])
    assert (np.diff([np.std(rule.weight * passes(rule, X)) for rule in rules]) < 1e-12).all()


def test_equal_boxes_merge_and_constants_join_the_intercept():
    rules = sum_of_boxes([(1, A, B), (2, B, (0, ">=", -1), A), (4, NOT_A), (-4, NOT_A), (0.5,)]).rules()
    assert [(rule.weight, rule.text) for rule in rules] == [(3, "(f0 >= 0 or missing) and (f1 >= 0 or missing)")]
    assert repr(rules).endswith("f0 >= 0* and f1 >= 0*\n\n* A missing value passes too.")
    assert rules.intercept == 1.5


@pytest.mark.parametrize(
    ("thresholds", "texts"),
    [
        ([(0.1 + 0.2) / 2], ["0.15"]),
        ([123456789012.5], ["123456789012.5"]),
        ([1e-30 / 3], ["3.3333333e-31"]),
        ([1 + 1e-12, 1 + 2e-12], ["1.000000000001", "1.000000000002"]),
        ([-1.7e308, 1.7e308, math.inf], ["-1.7e+308", "1.7e+308", "inf"]),
    ],
)
def test_thresholds_are_short_but_keep_values_apart(thresholds, texts):
    rules = sum_of_boxes([(1, (0, "<", threshold)) for threshold in thresholds]).rules()
    assert [rule.text for rule in rules] == [f"f0 < {text} or missing" for text in texts]
    assert [rule.conditions[0].high for rule in rules] == thresholds


def test_names_labels_and_classes_stay_text_after_a_save(tmp_path):
    frame = pd.DataFrame({"<script>": ["<i>", "$x_1$", "\x1b[2J"] * 30})
    estimator = GPUBoostClassifier(n_estimators=2, n_jobs=1).fit(frame, ["007", "<u>", "1e3"] * 30)
    estimator.save_model(tmp_path / "model.json")
    rules = Booster.load(tmp_path / "model.json").rules()

    assert list(rules) == list(estimator.rules())
    assert "<script> in {'<i>'}" in repr(rules)
    assert "007" in repr(rules)
    assert "\x1b" not in repr(rules)
    assert not any(tag in rules._repr_html_() for tag in ("<script>", "<i>", "<u>"))
    assert rules.to_dataframe().to_numpy().tolist() == [[r.text, r.weight, r.share, r.output] for r in rules]


def test_it_is_a_sequence():
    rules = fit_messy().rules()
    assert list(rules[-3:]) == [rules[len(rules) - 3], rules[-2], rules[-1]]
    assert f"And {len(rules) - 40} more" in repr(rules)
    with pytest.raises(IndexError):
        rules[len(rules)]


def test_a_model_without_trees_is_its_intercept():
    rules = GPUBoostRegressor(n_estimators=0).fit([[0], [1]], [1, 3]).rules()
    assert (len(rules), len(rules.to_dataframe()), repr(rules)) == (0, 0, "0 rules. Intercept: 2.")
