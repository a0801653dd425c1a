"""Score a model after each round, and run the trials that its verdict rests on."""

import copy
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis import result, verdict
from gpuboost.analysis.diagnosis.result import TRAIN, UNCHANGED, Refit
from gpuboost.analysis.diagnosis.trials import IntegratedLoss, Trials
from gpuboost.analysis.diagnosis.verdict import Finding, Judge
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table
from gpuboost.metrics import Metric, make_metric
from gpuboost.model.model import Model
from gpuboost.params import Params
from gpuboost.training.defaults import choose_defaults
from gpuboost.training.evaluation import Evaluator, HeldRows, held_rows
from gpuboost.training.plan import Plan
from gpuboost.training.search.splits import Split, usable_splits
from gpuboost.utils.arrays import Array, beside

TOO_FEW_ROWS = "There are too few rows or queries to hold any out"


class ValidationSet(NamedTuple):
    """An evaluation set on which trials are scored."""

    name: str
    rows: HeldRows
    margins: Array  # the model's, float64 (n_outputs, n_rows)


class Examination:
    """A model's learning curves on its training rows and evaluation sets, and the trials that `judge` runs.

    Attributes
    ----------
    metric : Metric
        The loss by which trials are compared.
    curves : dict
        As in `Diagnosis`.
    margins : float64 array of shape (n_outputs, n_rows)
        The model's, on its training rows.
    held : ValidationSet or None
        The last evaluation set that is not the training rows. Without one, trials hold out some training rows.
    """

    def __init__(
        self, model: Model, data: Dataset, table: Table | None, plan: Plan, sets: dict[str, HeldRows], backend: Backend
    ) -> None:
        self.model = model
        self.data = data
        self.plan = plan
        self.backend = backend
        self.metric = self._choose_metric()
        self.curves: dict[str, dict[str, list[float]]] = {}
        rows = data.targets.rows
        if table is None:
            training = held_rows(data, None)
        else:
            training = HeldRows(table, data.targets, None if rows is None else beside(rows, table.location))
        self.margins = self._follow(TRAIN, training)
        self.held: ValidationSet | None = None
        for name, held in sets.items():
            name = f"{name} (eval_set)" if name == TRAIN else name
            margins = self._follow(name, held)
            if not _same_rows(held, margins, training, self.margins, backend):
                self.held = ValidationSet(name, held, margins)

    def _choose_metric(self) -> Metric:
        """Return the objective's own loss. For a custom one, use the user's metric, or else integrate its gradient."""
        objective = self.plan.objective
        if not callable(self.plan.params.objective):
            return make_metric(objective.default_metric, objective)
        if self.plan.params.eval_metric is not None:
            return self.plan.metrics[-1]
        return IntegratedLoss("change in loss", objective, intercept=self.model.forest.intercept)

    def _follow(self, name: str, held: HeldRows) -> Array:
        """Record a set's curves, and return its final margins."""
        model = self.model
        evaluator = Evaluator(
            held, model.schema, self.plan.metrics, model.forest.intercept, self.backend, model.adds_intercept
        )
        evaluator.add_rounds(self.model.forest)
        self.curves[name] = evaluator.curves
        return self.backend.xp.ascontiguousarray(evaluator.margins.T)

    def _splits(self, data: Dataset, held: HeldRows | None) -> list[Split]:
        return usable_splits(data, self.plan, self.metric, self.backend) if held is None else [Split(data, held)]

    def judge(self, causes: dict[str, int], refit: bool) -> tuple[Finding | None, str, dict[str, Refit] | None]:
        """Run the trials. Return the best finding, the verdict in words, and with `refit` each refit's loss.

        `causes` counts the leaves that each control stopped.
        """
        plan = self.plan
        intercept = self.model.forest.intercept
        further = self._trials_from_model()
        if not further.splits:
            if refit:
                raise ValueError(f"{TOO_FEW_ROWS}, so refit=True needs an eval_set.")
            return None, f"{TOO_FEW_ROWS}, so a verdict needs an eval_set.", None
        trials = Trials(self._splits(self.data, self.held.rows if self.held else None), plan, self.metric, self.backend)
        defaults = Params(**choose_defaults({verdict.ROUNDS: 1}, self.data, plan.objective, plan.n_outputs))
        loosened = verdict.loosened_values(plan.params, defaults)
        constant_loss = trials.start(intercept, self.model.adds_intercept).loss
        curve = self.curves[self.held.name].get(self.metric.name, []) if self.held else []
        min_loss = min((trials.sign * score for score in curve), default=np.inf)
        suspects = verdict.find_suspects(loosened, causes)
        tight = verdict.find_tight(loosened, plan.params, defaults)
        finding = Judge(further, further.start(intercept), constant_loss, loosened, min_loss).probe(suspects, tight)
        refits = None
        if refit:
            finding, refits = _refit(Judge(trials, trials.fit({}), constant_loss, loosened, min_loss), finding)
        set_name = self.held.name if self.held else None
        text = result.describe_verdict(finding, self._overshoot(), vars(plan.params), self.metric.name, set_name)
        return finding, text, refits

    def _trials_from_model(self) -> Trials:
        """Return trials that boost on from the model's margins, which act as their base margin."""
        data = copy.copy(self.data)
        held = None
        data.targets = data.targets.with_base_margin(self.margins)
        if self.held:
            _, rows, margins = self.held
            held = rows._replace(targets=rows.targets.with_base_margin(margins))
        return Trials(self._splits(data, held), self.plan, self.metric, self.backend)

    def _overshoot(self) -> str:
        """Return a sentence on over-fitting if the validation set's last metric got worse again, and else nothing."""
        if self.held is None or not self.model.forest.n_rounds:
            return ""
        name = self.held.name
        metric = self.plan.metrics[-1]
        curve = self.curves[name][metric.name]
        losses = np.array(curve) * (-1 if metric.higher_is_better else 1)
        best = int(losses.argmin())
        has_turned = losses[-1] - losses[best] > verdict.MIN_MISSING * (losses[0] - losses[best])
        return result.describe_overshoot(name, metric.name, curve, best) if has_turned else ""


def _refit(judge: Judge, probed: Finding | None) -> tuple[Finding | None, dict[str, Refit]]:
    """Refit with each control loosened in turn. Return the finding that stands, and each refit's loss.

    `probed` is the finding of the quick trials that added rounds to the model.
    """
    trials = judge.trials
    loosened = judge.loosened
    outcomes = {name: trials.fit({name: value}) for name, value in loosened.items()}
    losses = {name: trials.sign * outcome.loss for name, outcome in ({UNCHANGED: judge.present} | outcomes).items()}
    refits = {name: Refit(loosened.get(name), loss) for name, loss in losses.items()}
    if not judge.present.margins:  # it diverged on these rows
        return probed, refits
    finding = verdict.choose(judge.weigh(name, outcome, is_refit=True) for name, outcome in outcomes.items())
    # Refits are noisier than added rounds, and loosen only one control, so those stand unless contradicted.
    if probed and probed.is_clear and not (finding and finding.is_clear):
        fall = judge.present.loss - outcomes[probed.control].loss
        finding = probed if probed.others or fall > probed.fall / 2 else finding
    return finding, refits


def _same_rows(held: HeldRows, margins: Array, training: HeldRows, training_margins: Array, backend: Backend) -> bool:
    """Whether an evaluation set is the training rows, which must not pass for held-out ones."""
    if margins.shape != training_margins.shape:
        return False
    labels, training_labels = (backend.put(rows.targets.labels) for rows in (held, training))
    return bool(((labels == training_labels) | (labels != labels)).all()) and bool((margins == training_margins).all())
