"""Diagnose and explain a model, and collect the results as plain data and as one HTML page."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.analysis.diagnosis.diagnose import diagnose
from gpuboost.analysis.diagnosis.result import Diagnosis
from gpuboost.analysis.display import Displayed, Listing
from gpuboost.analysis.explain.dependence import PartialDependence
from gpuboost.analysis.rebuild import encode_rows
from gpuboost.booster import Booster
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.tables import Table
from gpuboost.data.targets import Targets, read_targets
from gpuboost.model.prediction import choose_backend
from gpuboost.plot import page, sections
from gpuboost.plot.canvas import largest
from gpuboost.plot.samples import explain_sample, sample_rows
from gpuboost.utils.arrays import to_host
from gpuboost.utils.files import write_atomically

TITLE = "Model report"
MIN_ROWS, MAX_ROWS = 100, 1000  # to explain
VISITS = 10**8  # rows times nodes: a large model explains fewer rows
VALUES_PER_VISIT = 4  # of vector leaves
N_DEPENDENCES = 4
NO_OBJECTIVE = "A model does not hold its custom objective. Pass objective=, the function that it was fitted with."


@dataclass(frozen=True, repr=False, eq=False)
class Report(Displayed):
    """A model's diagnosis and explanations, as data and as an HTML page. `Booster.report` returns it.

    A notebook shows the page. The report holds none of the rows.

    Attributes
    ----------
    feature_names : list of str
        In the order of the importances.
    diagnosis : Diagnosis or None
        None if it could not be made.
    importances : dict of float64 arrays of shape (n_features,)
        The fractions of "gain", "cover" and "count", and as "shap" the mean absolute SHAP value, summed over outputs.
    dependences : list of PartialDependence
        For the features that matter most.
    omitted : dict
        Why a part, such as "diagnosis", could not be made for this model.

    Examples
    --------
    >>> import gpuboost
    >>> X, y = [[0], [0], [1], [1]], [0, 0, 2, 2]
    >>> booster = gpuboost.train(gpuboost.Dataset(X, y), n_estimators=1, device="cpu")
    >>> report = booster.report(X, y)
    >>> report.importances["gain"].tolist(), report.html[:15]
    ([1.0], '<!DOCTYPE html>')
    """

    feature_names: list[str]
    diagnosis: Diagnosis | None
    importances: dict[str, np.ndarray]
    dependences: list[PartialDependence]
    omitted: dict[str, str]
    _body: str

    @property
    def html(self) -> str:
        """The page, as a str. It has no scripts and loads nothing."""
        return page.document(TITLE, self._body)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as UTF-8.

        Parameters
        ----------
        path : str or path-like
            The file to write. A failed or interrupted save leaves an earlier file whole.

        Examples
        --------
        >>> import tempfile
        >>> import gpuboost
        >>> X, y = [[0], [0], [1], [1]], [0, 0, 2, 2]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gpuboost.train(gpuboost.Dataset(X, y), n_estimators=1).report(X, y).save(f"{folder}/report.html")
        """
        write_atomically(path, self.html.encode())

    def _parts(self) -> list[str | Listing]:
        return [
            *([] if self.diagnosis is None else self.diagnosis._parts()),
            *(f"Left out: {part}. {cause}" for part, cause in self.omitted.items()),
            sections.list_features(self.feature_names, self.importances, 10),
            "For the pictures, call .save(path) and open the file in a browser.",
        ]

    def _repr_html_(self) -> str:
        return self._body


def report(booster: Booster, raw: EvalSet, eval_set: Any, objective: Any) -> Report:
    """Build the report on the training rows `raw`. `Booster.report` describes the other arguments."""
    model = booster.model
    omitted: dict[str, str] = {}
    given = encode_rows(model, raw)
    backend = choose_backend(given.X, booster.device, booster.n_jobs)
    targets = read_targets(given.X.n_rows, backend, given.y, given.weight, given.qid, given.base_margin, given.groups)
    rows = _choose_rows(booster, given.X, targets)

    if model.params["objective"] == "custom" and objective is None:
        diagnosis = None
        omitted["diagnosis"] = NO_OBJECTIVE
    else:
        diagnosis = diagnose(model, raw._replace(X=given.X), eval_set, False, objective, booster.device, booster.n_jobs)
    importances = {kind: booster.feature_importances(kind) for kind in ("gain", "cover", "count")}
    sample = explain_sample(booster, rows)
    importances["shap"] = np.bincount(sample.features, sample.sizes.sum(axis=0), model.n_features)
    leading = largest(importances["shap"], N_DEPENDENCES)
    dependences = [booster.partial_dependence(rows, feature) for feature in leading.tolist()]

    parts = [
        sections.summary(model, given.X.n_rows, diagnosis, omitted),
        sections.learning(booster, diagnosis),
        sections.drivers(booster, importances, sample),
        sections.dependences(model, dependences, rows.n_rows),
        sections.structure(booster),
    ]
    return Report(model.names, diagnosis, importances, dependences, omitted, page.fragment(TITLE, parts))


def _choose_rows(booster: Booster, table: Table, targets: Targets) -> Table:
    """Sample the rows to explain, in proportion to their weights."""
    weights = None
    if targets.weights is not None:
        weights = np.zeros(table.n_rows)
        weights[slice(None) if targets.rows is None else to_host(targets.rows)] = to_host(targets.weights)
    forest = booster.model.forest
    n_values = 0 if forest.leaf_vectors is None else forest.leaf_vectors.size
    n_rows = np.clip(VISITS // (len(forest.nodes) + n_values // VALUES_PER_VISIT + 1), MIN_ROWS, MAX_ROWS)
    return sample_rows(booster, table, int(n_rows), weights)
