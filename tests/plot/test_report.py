"""The HTML report of a model."""

import pickle
import re
import runpy
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.analysis.display import printable
from tests.support.helpers import fit, make_table
from tests.support.pages import AWKWARD_NAMES, Page, svg_texts
from tests.support.paths import CHECKOUT

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

TAGS = """html head meta title body main style div h1 h2 h3 p strong dl dt dd section figure figcaption img
    details summary table thead tbody tr th td"""
ATTRIBUTES = "lang charset name content http-equiv style class alt width height src tabindex"
SMALL = {"n_estimators": 3, "max_depth": 2, "n_jobs": 1}


@pytest.fixture(scope="module")
def table():
    return make_table(300, 1, missing=0.1)


@pytest.fixture(scope="module")
def booster(table):
    return fit(*table, **SMALL)


@pytest.fixture(scope="module")
def report(table, booster):
    return booster.report(*table)


@pytest.fixture(scope="module")
def awkward():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 8)), columns=pd.Index(AWKWARD_NAMES, dtype=object))
    y = np.array(AWKWARD_NAMES[:3], object)[np.digitize(X.sum(axis=1) + X.iloc[:, 0], [-1, 1])]
    X[AWKWARD_NAMES[0]] = pd.Series(
        np.array(AWKWARD_NAMES[3:6], object)[np.digitize(X.iloc[:, 0], [0, 1])], dtype=object
    )
    model = GPUBoostClassifier(n_estimators=3, n_jobs=1).fit(X, y)
    return model.report(X, y, dict.fromkeys(AWKWARD_NAMES, (X, y)))


def test_the_report_holds_the_models_own_results(table, booster, report):
    X, y = table

    assert report.diagnosis.stop_reasons == booster.diagnose(X, y).stop_reasons
    np.testing.assert_allclose(report.importances["shap"], np.abs(booster.shap_values(X)[:, :-1]).mean(axis=0))
    np.testing.assert_allclose(report.dependences[0].values, booster.partial_dependence(X, 0).values)
    assert report.omitted == {}
    assert report.diagnosis.verdict in repr(report)
    assert pickle.loads(pickle.dumps(report)).html == report.html


def test_the_verdict_comes_first_and_every_picture_has_words(report):
    page = Page(report.html)

    assert page.texts.index(report.diagnosis.verdict) == 3
    assert len(page.images) == 8
    assert all(len(image["alt"]) > 20 for image in page.images)
    assert all(len(svg_texts(drawing)) > 2 for drawing in page.drawings)
    assert len(report.html) < 250_000


def test_the_page_runs_nothing_and_loads_nothing(awkward):
    page = Page(awkward.html)

    assert {tag for tag, _ in page.elements} <= set(TAGS.split())
    names = {name for _, attributes in page.elements for name in attributes}
    assert names <= set(ATTRIBUTES.split())
    assert all(image["src"].startswith("data:image/svg+xml;base64,") for image in page.images)
    assert not re.search("url|@import", page.css)
    for element in [element for drawing in page.drawings for element in drawing.iter()]:
        assert not element.tag.endswith("script")
        assert element.get("{http://www.w3.org/1999/xlink}href", "#").startswith(("#", "data:image/png"))


def test_names_and_labels_stay_text(awkward):
    page, shown = Page(awkward.html), set(map(printable, AWKWARD_NAMES))
    pictures = [set(svg_texts(drawing)) for drawing in page.drawings]

    assert shown <= set(page.texts)
    assert shown <= pictures[0]  # the evaluation sets
    assert shown <= pictures[4]  # the features
    assert {f"class {name}" for name in AWKWARD_NAMES[:3]} <= pictures[5]
    assert any(set(AWKWARD_NAMES[3:6]) <= texts and "Mean prediction" in texts for texts in pictures)
    assert repr(awkward).replace("\n", "").isprintable()


def test_in_a_notebook_it_has_no_ids_and_styles_only_itself(report):
    page = Page(report._repr_html_())

    assert {"gpuboost-report", "tex2jax_ignore", "mathjax_ignore"} == set(page.elements[0][1]["class"].split())
    assert not any("id" in attributes or tag in ("html", "body") for tag, attributes in page.elements)
    rules = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/|\(.*?\)", "", page.css, flags=re.DOTALL))
    assert len(rules) > 10
    assert all(selector.strip().startswith(".gpuboost-report") for rule in rules for selector in rule.split(","))


def test_the_page_is_the_same_under_any_settings_and_threads_and_changes_none(table, booster, report):
    figures = pyplot.get_fignums()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.image_inline": False}):
        settings = dict(matplotlib.rcParams.copy())

        with ThreadPoolExecutor(2) as pool:
            pages = list(pool.map(lambda _: booster.report(*table).html, range(2)))

        assert dict(matplotlib.rcParams.copy()) == settings
    assert pages == [report.html] * 2
    assert pyplot.get_fignums() == figures


def test_sparse_rows_give_the_same_page(table, booster, report):
    assert booster.report(scipy.sparse.csr_array(table[0]), table[1]).html == report.html


def test_rows_on_a_gpu_give_the_same_page(cuda, table, booster, report):
    assert booster.report(*map(cuda.asarray, table)).html == report.html


def test_save_writes_utf8(awkward, tmp_path):
    awkward.save(tmp_path / "page.html")

    assert (tmp_path / "page.html").read_bytes().decode("utf-8") == awkward.html
    assert "年齢と体重" in awkward.html


def test_without_an_eval_set_the_curves_of_the_fit_join_the_training_curve(table):
    X, y = table
    model = GPUBoostRegressor(n_estimators=50, learning_rate=0.5, early_stopping_rounds=2, n_jobs=1)
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])])

    texts = svg_texts(Page(model.report(X[:200], y[:200]).html).drawings[0])

    assert texts[-3:] == ["train", "validation_0, in the fit", f"best: {model.best_iteration + 1} rounds"]


def test_rows_are_explained_in_proportion_to_their_weights():
    X = np.repeat([[0.0], [1.0], [777.0]], 100, axis=0)
    y, weights = X[:, 0], np.repeat([9.0, 1.0, 0.0], 100)
    booster = fit(X, y, weights, **SMALL)

    found = booster.report(X, y, sample_weight=weights)

    expected = np.average(np.abs(booster.shap_values(X)[:, 0]), weights=weights)
    assert found.importances["shap"][0] == pytest.approx(expected, rel=0.1)
    assert found.dependences[0].grid[0].tolist() == [0, 1]


@pytest.mark.parametrize("params", [{"n_estimators": 0}, {"gamma": 1e9}])
def test_a_model_without_splits_has_a_page(table, params):
    found = fit(*table, **SMALL | params).report(*table)

    assert ["The model uses no feature."] in map(svg_texts, Page(found.html).drawings)
    assert found.dependences == []


def test_a_ranker_takes_its_queries_and_quantiles_are_named(table):
    X, y = table
    grades, qid = np.digitize(y, [0, 1]), np.arange(300) // 10
    quantiles = GPUBoostRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9], **SMALL).fit(X, y)

    assert (
        "train ndcg@32" in Page(GPUBoostRanker(**SMALL).fit(X, grades, qid=qid).report(X, grades, qid=qid).html).texts
    )
    assert "SHAP values for quantile 0.9" in Page(quantiles.report(X, y).html).texts


def test_without_its_objective_a_model_says_why_it_has_no_diagnosis_and_shows_the_rest(table, tmp_path):
    def loss(labels, margins):
        return margins - labels, np.ones_like(margins)

    fit(*table, objective=loss, eval_set=[table], **SMALL).save_model(tmp_path / "model.json")
    loaded = Booster.load(tmp_path / "model.json")

    found = loaded.report(*table)

    assert found.diagnosis is None
    assert "objective" in found.omitted["diagnosis"]
    assert found.omitted["diagnosis"] in Page(found.html).texts
    assert len(Page(found.html).images) == 5


def test_an_estimator_passes_on_its_custom_objective(table):
    model = GPUBoostRegressor(objective=lambda y, margins: (margins - y, np.ones_like(margins)), **SMALL).fit(*table)

    found = model.report(*table).diagnosis

    assert found.n_foreign_trees == 0
    assert found.stop_reasons == model.diagnose(*table).stop_reasons


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(3)}, "y must have"),
        ({"X": np.zeros((300, 2))}, "X has 2 features"),
        ({"sample_weight": -np.ones(300)}, "negative"),
        ({"eval_set": [(np.zeros((3, 1)), np.zeros(2))]}, "validation_0"),
    ],
)
def test_bad_rows_are_an_error_and_no_page(table, booster, tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        booster.report(**{"X": table[0], "y": table[1]} | change, path=tmp_path / "page.html")

    assert not list(tmp_path.iterdir())


def test_the_example_writes_the_page_of_the_manual(tmp_path, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)

    runpy.run_path(str(CHECKOUT / "examples/report.py"))

    assert "gamma" in Page((tmp_path / "report.html").read_text("utf-8")).texts[3]
