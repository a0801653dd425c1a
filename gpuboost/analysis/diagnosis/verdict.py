"""Decide whether a model under-fits, and which control holds it back. Only held-out rows decide."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gpuboost.analysis.diagnosis.causes import DRAW, LIFTS
from gpuboost.analysis.diagnosis.trials import Outcome, Trials
from gpuboost.params import Params

ROUNDS = "n_estimators"
MIN_LEAVES = 0.05  # a control that stopped a smaller fraction of the leaves is not tried
SILENT = ("monotone_constraints", "interaction_constraints", "max_delta_step")  # they can bind and yet stop no leaf
SOFTENED = ("reg_lambda", "min_child_weight")  # at 0, a row with no Hessian could take any step
PROBE_RATE = 0.3
PROBE_PATIENCE = 4
MIN_PROBE_ROUNDS, MAX_PROBE_ROUNDS = 10, 40
MIN_MISSING, NOTABLE_MISSING = 0.05, 0.01  # of the fall in loss that is within reach
MIN_OF_REST = 0.1  # of the present loss: on an easy task that is little of the whole fall, yet users want it
MIN_EVIDENCE, NOTABLE_EVIDENCE = 2.0, 1.5  # standard errors
MIN_ADVANTAGE = 0.2  # of the fall that a control must add to that of more rounds


class Finding(NamedTuple):
    """What a trial did to the held-out loss."""

    control: str
    value: Any
    before: float  # the metric
    after: float
    missing: float  # the fraction of the reachable fall in loss that the model has not taken
    evidence: float  # the fall in standard errors
    is_refit: bool
    others: tuple[str, ...] = ()  # controls that had to be loosened with it

    @property
    def is_clear(self) -> bool:
        """Whether the fall is both large and statistically significant."""
        return self.is_large and self.evidence > MIN_EVIDENCE

    @property
    def is_large(self) -> bool:
        return self.missing > MIN_MISSING or self.fall > MIN_OF_REST * abs(self.before)

    @property
    def fall(self) -> float:
        return abs(self.before - self.after)


def choose(findings: Iterable[Finding | None]) -> Finding | None:
    """Return the finding with the largest fall, among the clear ones if any. More rounds win if nearly as good."""
    notable = [finding for finding in findings if finding]

    def merit(finding: Finding) -> tuple[bool, float]:
        return finding.is_clear, finding.fall / (1 - MIN_ADVANTAGE) if finding.control == ROUNDS else finding.fall

    return max(notable, key=merit, default=None)


def loosened_values(params: Params, defaults: Params) -> dict[str, Any]:
    """Return a looser value for each control that has one. A cap of 0 is no cap, and stays."""
    values: dict[str, Any] = {
        "max_depth": params.max_depth and max(params.max_depth + 2, 4),
        "max_leaves": params.max_leaves and max(4 * params.max_leaves, 16),
        "gamma": 0.0,
    }
    for lift in LIFTS.values():
        values |= lift
    for name in SOFTENED:
        current = getattr(params, name)
        default = getattr(defaults, name)
        if current > default > 0:
            values[name] = default
        else:
            values[name] = current / 10 if default else 0.0
    if defaults.max_delta_step:  # the objective needs one
        values["max_delta_step"] = params.max_delta_step and max(params.max_delta_step, defaults.max_delta_step)
    values[ROUNDS] = max(2 * params.n_estimators, MIN_PROBE_ROUNDS)
    return {name: value for name, value in values.items() if value != getattr(params, name)}


def find_suspects(loosened: Mapping[str, Any], refusals: Mapping[str, int]) -> list[str]:
    """Return the controls worth a trial, from the one that stopped the most leaves."""
    counts = {name: refusals.get(DRAW if name in LIFTS[DRAW] else name, 0) for name in loosened}
    min_leaves = max(MIN_LEAVES * sum(refusals.values()), 1)
    return sorted(
        (name for name in counts if counts[name] >= min_leaves or name in SILENT), key=lambda name: -counts[name]
    )


def find_tight(loosened: Mapping[str, Any], params: Params, defaults: Params) -> list[str]:
    """Return the controls that are tighter than their defaults."""
    current = {name: getattr(params, name) for name in loosened if name != ROUNDS}
    is_tight = {name: value != getattr(defaults, name) for name, value in current.items()}
    is_tight |= {name: current.get(name, 0) > getattr(defaults, name) for name in SOFTENED}
    is_tight["max_depth"] = 0 < params.max_depth < defaults.max_depth
    return [name for name in current if is_tight[name]]


class Judge(NamedTuple):
    """Compares trials with `present`, the outcome with no control loosened."""

    trials: Trials
    present: Outcome
    constant_loss: float  # the loss before any tree
    loosened: dict[str, Any]
    min_loss: float  # the lowest loss that the model had after any round, if that is known

    def weigh(self, control: str, outcome: Outcome, is_refit: bool = False) -> Finding | None:
        """Return a trial's finding, or None if the loss fell too little to mention.

        A fall that only undoes the model's over-fitting does not count.
        """
        trials = self.trials
        reach = self.constant_loss - outcome.loss
        fall = min(self.present.loss, self.constant_loss, self.min_loss) - outcome.loss
        if not (fall > 0 and fall > NOTABLE_MISSING * reach):
            return None
        if not (evidence := trials.evidence(self.present, outcome)) > NOTABLE_EVIDENCE:
            return None
        before, after = trials.sign * self.present.loss, trials.sign * outcome.loss
        return Finding(control, self.loosened[control], before, after, fall / reach, evidence, is_refit)

    def probe(self, suspects: list[str], tight: list[str]) -> Finding | None:
        """Add a few quick rounds to the model, unchanged and with each suspect loosened, and return the best finding.

        The trials must start from the model's margins.
        """
        single = choose(self._add_rounds([name]) for name in [ROUNDS, *suspects])
        names = list(dict.fromkeys(suspects + tight))
        if (single and single.is_clear) or len(names) < 2 or not tight:
            return single
        # Two controls may hide each other. Loosen all that are tight, and then restore those that are not needed.
        if not (joint := self._add_rounds(names)) or not joint.is_clear:
            return single
        min_fall = joint.fall / 2
        for name in reversed(names.copy()):
            rest = [other for other in names if other != name]
            if rest and (finding := self._add_rounds(rest)) and finding.is_clear and finding.fall > min_fall:
                names = rest
                joint = finding
        return joint._replace(others=tuple(names[1:]))

    def _add_rounds(self, names: list[str]) -> Finding | None:
        """Boost a few rounds with these controls loosened. The finding goes by the first one's name."""
        params = self.trials.plan.params
        n_rounds = min(max(params.n_estimators // 10, MIN_PROBE_ROUNDS), MAX_PROBE_ROUNDS)
        rate = min(max(params.n_estimators * params.learning_rate, 1) / n_rounds, PROBE_RATE)
        quick = {ROUNDS: n_rounds, "learning_rate": rate}
        return self.weigh(
            names[0], self.trials.fit({name: self.loosened[name] for name in names} | quick, PROBE_PATIENCE)
        )
