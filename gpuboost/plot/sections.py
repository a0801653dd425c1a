"""Build the sections of a report, as HTML. Each picture's alternative text says what it shows."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from gpuboost.analysis.diagnosis.result import Diagnosis
from gpuboost.analysis.display import Listing
from gpuboost.analysis.explain.dependence import PartialDependence
from gpuboost.booster import Booster
from gpuboost.model.model import Model
from gpuboost.plot import page
from gpuboost.plot.arguments import output_names
from gpuboost.plot.canvas import largest
from gpuboost.plot.curves import Curves, draw_curves, recorded_curves
from gpuboost.plot.dependence import QUANTITY, draw_dependence
from gpuboost.plot.diagnoses import PANELS
from gpuboost.plot.features import draw_shap, importance
from gpuboost.plot.samples import ShapSample
from gpuboost.plot.text import shorten
from gpuboost.plot.trees import tree

N_DRAWN_FEATURES = 15
N_LISTED_FEATURES = 100
N_SWARMS = 4
LONGEST_FORMULA = 400  # characters; one may list thousands of categories
HEADINGS = {"shap": "Mean |SHAP|", "gain": "Gain share", "cover": "Cover share", "count": "Split share"}


def summary(model: Model, n_rows: int, found: Diagnosis | None, omitted: Mapping[str, str]) -> str:
    """Return the opening: the verdict, and the model's size and scores."""
    forest = model.forest
    facts = {"Objective": model.params["objective"], "Trees": f"{forest.n_trees:,}"}
    derived = f" and {len(model.schema.derived):,} derived" if model.schema.derived else ""
    facts |= {"Features": f"{model.schema.n_inputs:,}{derived}", "Rows": f"{n_rows:,}"}
    if found is None:
        return page.notice("No diagnosis", omitted["diagnosis"], "plain") + page.facts(facts)
    for name, metrics in found.curves.items():
        facts |= {f"{name} {metric}": f"{scores[-1]:.5g}" for metric, scores in metrics.items() if len(scores)}
    return page.notice("Verdict", found.verdict, "warning" if found.is_underfitting else "plain") + page.facts(facts)


def learning(booster: Booster, found: Diagnosis | None) -> str:
    """Return the learning curves and the diagnosis's panels.

    The curves that the fit recorded stand in for missing evaluation sets, and for a missing diagnosis.
    """
    curves: Curves = {} if found is None else found.curves
    caption = "The score after each round."
    parts = []
    if len(curves) < 2:
        recorded = {f"{name}, in the fit": by_metric for name, by_metric in recorded_curves(booster).items()}
        curves = {**curves, **recorded}
        caption += "" if recorded else " Pass an eval_set to see held-out rows."
    for metric in dict.fromkeys(metric for metrics in curves.values() for metric in metrics):
        ends = (f"{name} {metrics[metric][-1]:.5g}" for name, metrics in curves.items() if metrics.get(metric))
        draw = partial(draw_curves, curves, metric, booster.best_iteration)
        parts.append(page.picture("Learning curves", caption, f"{metric} by round. Last: {', '.join(ends)}", draw))
    return page.section("How the model learned", parts if found is None else [*parts, *_growth(found)])


def _growth(found: Diagnosis) -> list[str]:
    """Return the pictures of how the trees grew and why they stopped, as HTML."""
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in found.stop_reasons.items())
    leaves = found.leaves_per_tree.max(initial=0)
    depth = found.depth_per_tree.max(initial=0)
    return [
        page.picture(
            "Why the trees stopped",
            "Each leaf counts once. With no_signal, no split would gain.",
            f"Leaves by what refused their best split: {reasons}",
            partial(PANELS["reasons"], found),
        ),
        page.picture(
            "Accepted and refused gains",
            "Of each split, and of the best one that each leaf was refused.",
            f"Gains of {len(found.accepted_gains):,} accepted and {len(found.refused_gains):,} refused splits",
            partial(PANELS["gains"], found),
        ),
        page.picture(
            "Size of the trees",
            "Trees may shrink as less is left to learn.",
            f"Leaves and depth of each tree: at most {leaves:,} leaves and depth {depth}",
            partial(PANELS["sizes"], found),
        ),
    ]


def drivers(booster: Booster, importances: Mapping[str, np.ndarray], sample: ShapSample) -> str:
    """Return the section on importances and SHAP values."""
    names = booster.model.names
    alt = "Shares of gain: " + _list_largest(names, importances["gain"], ".1%")
    draw = partial(importance, booster, "gain", N_DRAWN_FEATURES)
    parts = [page.picture("Importance", "How much each feature's splits lowered the training loss.", alt, draw)]
    parts += _shap(booster.model, sample)
    listing = list_features(names, importances, N_LISTED_FEATURES)
    which = "all" if len(names) <= N_LISTED_FEATURES else f"the top {N_LISTED_FEATURES} of {len(names):,}"
    parts.append(page.table(f"The numbers for {which} features", listing))
    return page.section("What drives the predictions", parts)


def _shap(model: Model, sample: ShapSample) -> list[str]:
    """Return the SHAP pictures. Several outputs get one together, and those that move most get their own."""
    names = model.names
    outputs = output_names(model)
    sizes = sample.sizes
    used = [names[feature] for feature in sample.features]
    rows = f"{len(sample.rows):,} rows"

    def picture(title: str, caption: str, output: int | None) -> str:
        alt = "Mean |SHAP value|: " + _list_largest(used, sizes.sum(axis=0) if output is None else sizes[output], ".3g")
        return page.picture(title, caption, alt, partial(draw_shap, model, sample, output, N_DRAWN_FEATURES))

    dots = f"A dot for each of {rows}: how far the feature moved its margin."
    if len(outputs) == 1:
        return [picture("SHAP values", dots, 0)]
    return [
        picture("SHAP values", f"How far each feature moves each margin, on average over {rows}.", None),
        *(
            picture(f"SHAP values for {outputs[index]}", dots, index)
            for index in np.sort(largest(sizes.sum(axis=1), N_SWARMS))
        ),
    ]


def _list_largest(names: Sequence[str], values: np.ndarray, form: str) -> str:
    return ", ".join(f"{names[index]} {values[index]:{form}}" for index in largest(values, 5)) or "none"


def list_features(names: Sequence[str], importances: Mapping[str, np.ndarray], count: int) -> Listing:
    """Return a table of the `count` features with the largest SHAP values."""
    order = np.lexsort([-importances["count"], -importances["shap"]])[:count]
    columns = [
        (importances[kind] if kind == "shap" else importances[kind].round(4))[order].tolist() for kind in HEADINGS
    ]
    rows = list(zip([names[index] for index in order], *columns, strict=True))
    return Listing(["Feature", *HEADINGS.values()], rows)


def dependences(model: Model, found: Sequence[PartialDependence], n_rows: int) -> str:
    """Return the section with a picture of each partial dependence, as HTML."""
    parts = []
    for dependence in found:
        (name,) = dependence.names
        values = dependence.values
        caption = f"The mean of {n_rows:,} rows, all set to one value of this feature."
        alt = f"{QUANTITY} against {name}"
        alt += f", between {values.min():.4g} and {values.max():.4g}" if values.size else ""
        parts.append(page.picture(name, caption, alt, partial(draw_dependence, model, dependence, None)))
    return page.section("Partial dependence", parts)


def structure(booster: Booster) -> str:
    """Return the section with the first tree, any derived features and the parameters."""
    model = booster.model
    caption = "Up to three levels. A leaf adds its value to the margin; a dashed box stands for a whole branch."
    root = model.forest.nodes["feature"][:1]
    alt = f"The first tree, which begins with {model.names[root[0]]}" if (root >= 0).any() else "No split"
    rows = [[name, str(value)] for name, value in model.params.items() if value is not None]
    parts = [page.picture("The first tree", caption, alt, partial(tree, booster))]
    if formulas := booster.derived_features:
        listed = [[name, shorten(formula, LONGEST_FORMULA)] for name, formula in formulas.items()]
        parts.append(page.table("Derived features", Listing(["Name", "Formula"], listed)))
    return page.section("Inside the model", [*parts, page.table("Parameters", Listing(["Name", "Value"], rows))])
