"""What each plot draws."""

import io
import itertools
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, cv, plot
from gpuboost.analysis.display import printable
from tests.support.helpers import fit, make_table
from tests.support.pages import AWKWARD_NAMES

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning", "ignore:Glyph .* missing from")


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    return make_table(400, 5, missing=0.1)


@pytest.fixture(scope="module")
def booster(table):
    return fit(*table, n_estimators=8, max_depth=3, gamma=0.5, eval_set=[table], eval_metric=["mae", "rmse"], n_jobs=1)


@pytest.fixture(scope="module")
def classifier(table):
    X, signal = table
    return GPUBoostClassifier(n_estimators=3, max_depth=2, n_jobs=1).fit(X, 10 * np.digitize(signal, [-0.7, 0.7]))


def names(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_gpuboost_loads_its_analyses_on_first_use_and_never_pyplot():
    script = (
        "import sys, gpuboost; assert not {'matplotlib', 'dask', 'tabulate'} & set(sys.modules);"
        "gpuboost.plot.tree; from gpuboost import *; assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kind", ["gain", "cover", "count"])
def test_importance_draws_the_largest_shares_in_order(booster, kind):
    shares = booster.feature_importances(kind)

    ax = plot.importance(booster, kind, max_features=2)

    assert [bar.get_width() for bar in ax.patches] == sorted(shares, reverse=True)[:2]
    assert [shares[int(name[1:])] for name in names(ax.yaxis)] == sorted(shares, reverse=True)[:2]
    assert f"{np.count_nonzero(shares) - 2} more" in ax.get_xlabel()


def test_learning_curves_draw_the_last_metric_or_the_named_one(booster):
    for metric, drawn in [(None, "rmse"), ("mae", "mae")]:
        (line,) = plot.learning_curves(booster, metric).lines

        assert line.get_xdata().tolist() == list(range(1, 9))
        assert line.get_ydata().tolist() == booster.evals_result()["validation_0"][drawn]


@pytest.mark.parametrize("patience", [None, 3])
def test_the_curve_of_a_continued_fit_has_each_score_at_its_round(table, patience):
    X, y = table
    first = GPUBoostRegressor(n_estimators=4, learning_rate=0.3, n_jobs=1).fit(X[:300], y[:300])
    model = GPUBoostRegressor(n_estimators=30, early_stopping_rounds=patience, n_jobs=1)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], init_model=first)

    rounds, scores = plot.learning_curves(model).lines[0].get_data()

    rounds, scores = rounds[np.isfinite(scores)], scores[np.isfinite(scores)]
    errors = model.predict(X[300:], iteration_range=(0, int(rounds[0]))) - y[300:]
    assert scores[0] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert rounds[0] > 1


def test_learning_curves_of_folds_are_their_mean_in_a_band(table):
    result = cv(Dataset(*table), 3, n_estimators=5, n_jobs=1)

    ax = plot.learning_curves(result)

    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.mean["rmse"])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((result.mean["rmse"] + result.std["rmse"]).max())


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_the_legend_is_inside_the_users_figure(booster, layout):
    ax = plot.learning_curves(booster, ax=pyplot.subplots(layout=layout)[1])
    ax.figure.canvas.draw()

    box = ax.get_legend().get_window_extent()

    assert box.y0 >= 0
    assert not box.overlaps(ax.xaxis.label.get_window_extent())


def follow_picture(ax, row):
    """Read a drawn tree as a person would, from the root to a leaf."""
    boxes = [box.get_bbox() for box in ax.patches]
    box = min(boxes, key=lambda box: box.x0)
    while True:
        *words, note = [text.get_text() for text in ax.texts if box.contains(*text.get_position())]
        if note.startswith("leaf"):
            return float(words[0])
        name, relation, rest = " ".join(words).split(" ", 2)
        value = row[name]
        is_yes = value < float(rest) if relation == "<" else value in rest.strip("{}").split(", ")
        answer = "missing" if value != value else "yes" if is_yes else "no"
        edges = [line.get_xydata() for line in ax.lines]
        for x, y in [edge[-1] for edge in edges if np.allclose(edge[0], [box.x1, (box.y0 + box.y1) / 2])]:
            places = [text.get_position() for text in ax.texts if text.get_text() == answer]
            if any(x - 0.3 < at < x and abs(height - y) < 0.3 for at, height in places):
                box = next(child for child in boxes if child.contains(x + 0.1, y))
                break
        else:
            raise AssertionError(f"no edge says {answer}")


@pytest.mark.parametrize("sign", [1, -1])
def test_reading_the_drawn_tree_gives_the_prediction(table, sign):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(table[0][:, :2], columns=["a", "b"])
    X["kind"] = pd.Series(list("pqrst") * 80).mask(np.arange(400) % 13 == 0)
    y = sign * (table[1] + 4 * (X["kind"] == "q"))
    model = GPUBoostRegressor(n_estimators=1, max_depth=3, base_score=0.0, n_jobs=1).fit(X, y)

    ax = plot.tree(model)

    assert "kind in {q}" in texts(ax)
    read = [follow_picture(ax, row) for row in X[:40].to_dict("records")]
    np.testing.assert_allclose(read, model.predict(X[:40]), rtol=1e-3)


@pytest.mark.parametrize(("max_depth", "n_ends"), [(0, 1), (2, 4), (None, 64)])
def test_a_deep_tree_folds_its_branches_and_accounts_for_every_leaf(table, max_depth, n_ends):
    booster = fit(*table, n_estimators=1, max_depth=30, reg_lambda=0.0, n_jobs=1)

    ax = plot.tree(booster, max_depth=max_depth)

    counts = [1 if text.startswith("leaf") else int(text.split()[0]) for text in texts(ax) if "lea" in text]
    assert len(counts) == n_ends
    assert sum(counts) == (booster.model.forest.nodes["left"] < 0).sum() > 300
    assert not any(a.overlaps(b) for a, b in itertools.combinations([box.get_bbox() for box in ax.patches], 2))


@pytest.mark.parametrize("size", [None, (4, 3)])
def test_a_trees_text_stays_in_its_boxes(table, size):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(table[0], columns=[f"CUSTOMER_ACCOUNT_BALANCE_OVER_TWELVE_MONTHS_{at}" for at in range(5)])
    ax = plot.tree(fit(X, table[1], n_estimators=1, n_jobs=1), ax=size and Figure(size, 200).add_subplot())

    FigureCanvasAgg(ax.figure).draw()

    for box, text in itertools.product(ax.patches, ax.texts):
        if box.get_bbox().contains(*text.get_position()):
            assert text.get_window_extent().width < box.get_window_extent().width


def test_a_multiclass_tree_names_its_class(classifier):
    assert plot.tree(classifier, -1).get_title("left") == "Tree 8, class 20"


def test_a_binary_classifiers_pictures_name_the_class_that_they_are_for(table):
    X, signal = table
    model = GPUBoostClassifier(n_estimators=2, n_jobs=1).fit(X, np.where(signal > 0, "sold", "kept"))

    assert plot.shap_summary(model, X).get_title("left") == "class sold"
    assert plot.partial_dependence(model, X, 0, "sold").get_title("left") == "class sold"


def dots(ax, row):
    points = np.concatenate([cloud.get_offsets() for cloud in ax.collections])
    return np.sort(points[np.abs(points[:, 1] - row) < 0.5, 0])


@pytest.mark.parametrize("form", ["dense", "sparse", "gpu"])
def test_the_shap_summary_has_a_dot_at_every_value(request, table, booster, form):
    X = table[0][:60]
    values = booster.shap_values(X)[:, :-1]
    convert = request.getfixturevalue("cuda").asarray if form == "gpu" else scipy.sparse.csr_array

    ax = plot.shap_summary(booster, X if form == "dense" else convert(X), max_features=3)

    order = np.argsort(-np.abs(values).mean(axis=0))[:3]
    assert names(ax.yaxis) == [f"f{feature}" for feature in order]
    for row, feature in enumerate(order):
        np.testing.assert_allclose(dots(ax, row), np.sort(values[:, feature]))
    assert legend(ax) == ["missing"]
    assert len(ax.collections[1].get_offsets()) == np.isnan(X[:, order]).sum()


def test_high_values_of_a_feature_are_warm():
    X = np.linspace(0, 1, 100)[:, None]

    (cloud,) = plot.shap_summary(fit(X, -X[:, 0], n_estimators=5, n_jobs=1), X).collections

    assert np.corrcoef(cloud.get_offsets()[:, 0], cloud.get_facecolors()[:, 0])[0, 1] < -0.9


def test_the_shap_summary_of_classes_stacks_them_or_picks_one_by_its_label(table, classifier):
    values = classifier.shap_values(table[0])

    stacked, single = (plot.shap_summary(classifier, table[0], output) for output in (None, 20))

    assert legend(stacked) == ["class 0", "class 10", "class 20"]
    assert sum(bar.get_width() for bar in stacked.patches) == pytest.approx(np.abs(values[..., :-1]).mean(0).sum())
    np.testing.assert_allclose(dots(single, 0), np.sort(values[:, 2, int(names(single.yaxis)[0][1:])]))


def test_partial_dependence_draws_the_models_own_numbers(table, booster, classifier):
    X = table[0]

    (line,) = plot.partial_dependence(booster, X, 0).lines
    (image,) = plot.partial_dependence(booster, X, (0, 4)).images
    lines = plot.partial_dependence(classifier, X, 0).lines

    np.testing.assert_allclose(line.get_xdata(), booster.partial_dependence(X, 0).grid[0])
    np.testing.assert_allclose(line.get_ydata(), booster.partial_dependence(X, 0).values)
    np.testing.assert_allclose(image.get_array(), booster.partial_dependence(X, (0, 4)).values.T)
    np.testing.assert_allclose([line.get_ydata() for line in lines], classifier.partial_dependence(X, 0).values.T)


def test_of_many_categories_the_highest_and_lowest_are_drawn():
    codes = np.arange(900) % 30
    X = np.array([[f"c{code}"] for code in codes], object)
    booster = fit(X, 1.0 * codes, n_estimators=10, learning_rate=1.0, n_jobs=1)

    ax = plot.partial_dependence(booster, X, 0)

    assert names(ax.yaxis) == [f"c{code}" for code in [*range(29, 23, -1), *range(5, -1, -1)]]
    assert "12 of 30" in ax.get_ylabel()


def test_the_panels_of_a_diagnosis_show_its_numbers(table, booster):
    found = booster.diagnose(*table)

    reasons, gains, sizes, depths, curves = plot.diagnosis(found).axes

    assert (
        dict(zip(names(reasons.yaxis), [bar.get_width() for bar in reasons.patches], strict=True)) == found.stop_reasons
    )
    accepted, refused = (steps.get_data() for steps in gains.patches)
    assert accepted.values[accepted.edges[:-1] > 0.4999].sum() == len(found.accepted_gains)
    assert refused.values.sum() == (found.refused_gains > 0).sum()
    assert sizes.patches[1].get_data().values.tolist() == found.leaves_per_tree.tolist()
    assert depths.patches[0].get_data().values.tolist() == found.depth_per_tree.tolist()
    assert curves.lines[0].get_ydata().tolist() == found.curves["train"]["rmse"]


def every_picture(model, X, y, sets=None):
    found = model.diagnose(X, y, sets)
    return [
        lambda ax: plot.importance(model, ax=ax),
        lambda ax: plot.learning_curves(found, ax=ax),
        lambda ax: plot.tree(model, ax=ax),
        lambda ax: plot.shap_summary(model, X, ax=ax),
        lambda ax: plot.partial_dependence(model, X, 0, ax=ax),
        lambda ax: plot.partial_dependence(model, X, (0, 1), ax=ax),
        *(lambda ax, panel=panel: plot.diagnosis(found, panel, ax) for panel in (None, "gains", "sizes")),
    ]


@pytest.mark.parametrize("params", [{"n_estimators": 0}, {"n_estimators": 2, "gamma": 1e9}])
def test_a_model_without_splits_is_drawn_on_the_given_axes(table, params):
    for draw in every_picture(fit(*table, n_jobs=1, **params), *table):
        ax = Figure().add_subplot()

        assert draw(ax) is ax
        assert ax.has_data() or ax.texts
        ax.figure.savefig(io.BytesIO(), format="svg")
    assert not pyplot.get_fignums()


def test_users_text_is_never_math_or_tex():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 8)), columns=pd.Index(AWKWARD_NAMES, dtype=object))
    y = np.array(AWKWARD_NAMES[:3], object)[np.digitize(X.sum(axis=1), [-1, 1])]
    X[AWKWARD_NAMES[0]] = pd.Series(rng.choice(AWKWARD_NAMES[1:6], 300), dtype=object)
    model = GPUBoostClassifier(n_estimators=3, n_jobs=1).fit(X, y)
    pictures = every_picture(model, X, y, dict.fromkeys(AWKWARD_NAMES, (X, y)))

    with matplotlib.rc_context({"text.usetex": True}):
        axes = [draw(Figure().add_subplot()) for draw in pictures]

    shown = list(map(printable, AWKWARD_NAMES))
    assert set(names(axes[0].yaxis)) == set(shown)
    assert legend(axes[1]) == ["train", *shown]
    assert legend(axes[3]) == [f"class {name}" for name in sorted(shown[:3])]
    assert set(names(axes[4].yaxis)) == set(shown[1:6])
    for text in [text for ax in axes for text in ax.figure.findobj(Text) if text.get_text()]:
        assert (text.get_usetex(), text.get_parse_math()) == (False, False), text


def test_long_names_that_differ_in_the_middle_stay_apart_and_leave_room(table):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(table[0], columns=[f"{'long ' * 20}{at}{' name' * 20}" for at in range(5)])

    ax = plot.importance(fit(X, table[1], n_estimators=3, n_jobs=1))
    ax.figure.canvas.draw()

    assert len(set(names(ax.yaxis))) == 5
    assert ax.get_position().width > 0.55


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X: plot.importance("model"), "Booster or fitted estimator, not str"),
        (lambda model, X: plot.importance(GPUBoostRegressor()), "not fitted"),
        (lambda model, X: plot.importance(model, "weight"), "gain, cover, count"),
        (lambda model, X: plot.importance(model, max_features=0), "max_features must be"),
        (lambda model, X: plot.importance(model, ax=Figure()), "ax must be"),
        (lambda model, X: plot.tree(model, 8), "index must be an integer from -8 to 7"),
        (lambda model, X: plot.learning_curves(model, "auc"), r"one of \['mae', 'rmse'\]"),
        (lambda model, X: plot.learning_curves(fit(X, X[:, 0] > 0, n_estimators=1)), "eval_set"),
        (lambda model, X: plot.shap_summary(model, X, output=1), r"output must be one of \[0\]"),
        (lambda model, X: plot.shap_summary(model, X[:, :2]), "X has 2 features"),
        (lambda model, X: plot.shap_summary(model, X[:0]), "0 rows"),
        (lambda model, X: plot.diagnosis(model), "result of model.diagnose"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_figure(table, booster, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(booster, table[0])

    assert not pyplot.get_fignums()
