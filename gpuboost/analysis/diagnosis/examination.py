"""A model's curves, and the trials that its verdict rests on."""

import copy

import numpy as np

from gpuboost.analysis.diagnosis import result, verdict
from gpuboost.analysis.diagnosis.result import TRAIN, UNCHANGED, Refit
from gpuboost.analysis.diagnosis.trials import Bench, IntegratedLoss, Split, from_margins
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
from gpuboost.training.search import usable_splits
from gpuboost.utils.arrays import Array, beside

TOO_FEW_ROWS = "There are too few rows or queries to hold any out"


class Examination:
    def __init__(
        self, model: Model, data: Dataset, table: Table | None, plan: Plan, sets: dict[str, HeldRows], backend: Backend
    ) -> None:
        self.model, self.data, self.plan, self.backend = model, data, plan, backend
        self.metric = self._own_loss()
        self.curves: dict[str, dict[str, list[float]]] = {}
        rows = data.targets.rows
        own = (
            held_rows(data, None)
            if table is None
            else HeldRows(table, data.targets, None if rows is None else beside(rows, table.location))
        )
        self.margins = self._follow(TRAIN, own)
        self.held: tuple[str, HeldRows, Array] | None = None
        for name, held in sets.items():
            name = f"{name} (eval_set)" if name == TRAIN else name
            margins = self._follow(name, held)
            if not _same_rows(held, margins, own, self.margins, backend):
                self.held = name, held, margins

    def _own_loss(self) -> Metric:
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
            held, model.categories, self.plan.metrics, model.forest.intercept, self.backend, model.adds_intercept
        )
        evaluator.add_rounds(self.model.forest)
        self.curves[name] = evaluator.curves
        return self.backend.xp.ascontiguousarray(evaluator.margins.T)

    def _splits(self, data: Dataset, held: HeldRows | None) -> list[Split]:
        return usable_splits(data, self.plan, self.metric, self.backend) if held is None else [(data, held)]

    def judge(self, causes: dict[str, int], refit: bool) -> tuple[Finding | None, str, dict[str, Refit] | None]:
        """The best that loosening a control did; the verdict in words; and the refits."""
        plan, intercept, further = self.plan, self.model.forest.intercept, self._bench_from_here()
        if not further.splits:
            if refit:
                raise ValueError(f"{TOO_FEW_ROWS}, so refit=True needs an eval_set.")
            return None, f"{TOO_FEW_ROWS}, so a verdict needs an eval_set.", None
        bench = Bench(self._splits(self.data, self.held and self.held[1]), plan, self.metric, self.backend)
        usual = Params(**choose_defaults({verdict.ROUNDS: 1}, self.data, plan.objective, plan.n_outputs))
        loosened, constant = (
            verdict.loosened_values(plan.params, usual),
            bench.start(intercept, self.model.adds_intercept).loss,
        )
        curve = self.curves[self.held[0]].get(self.metric.name, []) if self.held else []
        least = min((bench.sign * score for score in curve), default=np.inf)
        suspects, tight = verdict.find_suspects(loosened, causes), verdict.find_tight(loosened, plan.params, usual)
        finding, refits = (
            Judge(further, further.start(intercept), constant, loosened, least).probe(suspects, tight),
            None,
        )
        if refit:
            finding, refits = _refit(Judge(bench, bench.fit({}), constant, loosened, least), finding)
        return finding, result.describe_verdict(finding, self._overshoot(), vars(plan.params), self.metric.name), refits

    def _bench_from_here(self) -> Bench:
        """Fits on it start from the model's margins."""
        data, held = copy.copy(self.data), None
        data.targets = from_margins(data.targets, self.margins)
        if self.held:
            _, rows, margins = self.held
            held = rows._replace(targets=from_margins(rows.targets, margins))
        return Bench(self._splits(data, held), self.plan, self.metric, self.backend)

    def _overshoot(self) -> str:
        """A sentence if the last metric of the deciding set has turned round."""
        if self.held is None or not self.model.forest.n_rounds:
            return ""
        name, metric = self.held[0], self.plan.metrics[-1]
        curve = self.curves[name][metric.name]
        losses = np.array(curve) * (-1 if metric.higher_is_better else 1)
        best = int(losses.argmin())
        has_turned = losses[-1] - losses[best] > verdict.MIN_MISSING * (losses[0] - losses[best])
        return result.describe_overshoot(name, metric.name, curve, best) if has_turned else ""


def _refit(judge: Judge, probed: Finding | None) -> tuple[Finding | None, dict[str, Refit]]:
    bench, loosened = judge.bench, judge.loosened
    outcomes = {name: bench.fit({name: value}) for name, value in loosened.items()}
    losses = {name: bench.sign * outcome.loss for name, outcome in ({UNCHANGED: judge.present} | outcomes).items()}
    refits = {name: Refit(loosened.get(name), loss) for name, loss in losses.items()}
    if not judge.present.margins:  # it diverged on these rows
        return probed, refits
    finding = verdict.choose(judge.weigh(name, outcome, is_refit=True) for name, outcome in outcomes.items())
    # Refits are noisier than added rounds, and loosen only one control, so those stand unless contradicted.
    if probed and probed.is_clear and not (finding and finding.is_clear):
        fall = judge.present.loss - outcomes[probed.control].loss
        finding = probed if probed.others or fall > probed.fall / 2 else finding
    return finding, refits


def _same_rows(held: HeldRows, margins: Array, own: HeldRows, own_margins: Array, backend: Backend) -> bool:
    """The training rows, given as an eval_set, must not pass for held-out ones."""
    if margins.shape != own_margins.shape:
        return False
    labels, own_labels = (backend.put(rows.targets.labels) for rows in (held, own))
    return bool(((labels == own_labels) | (labels != labels)).all()) and bool((margins == own_margins).all())
