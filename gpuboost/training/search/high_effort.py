"""The search at high effort: it adds the derived features that held-out rows support, and picks fits to average."""

import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.reductions import add_in_order
from gpuboost.training import recipes
from gpuboost.training.loop import Bar, MakeBooster, progress_bar
from gpuboost.training.plan import Plan
from gpuboost.training.recipes import Recipe
from gpuboost.training.search.averaging import Member
from gpuboost.training.search.candidates import ARITHMETIC, FAMILIES, Proposer
from gpuboost.training.search.normal_effort import Search
from gpuboost.training.search.selection import measure_support, screen, total_gains
from gpuboost.training.search.trials import Trial, Trials

THOROUGHNESS = 2  # times the held-out rows of a normal effort, since more is decided by them
MIN_FALL = 0.0001  # of the held-out loss, for a family to stay; if that was luck, the average can still leave it out
MAX_ARITHMETIC = 16
MAX_MEMBERS = 4


class Entry(NamedTuple):
    """A trial that may join the average."""

    recipe: Recipe
    trial: Trial
    is_derived: bool  # whether it had derived features


def search_with_high_effort(
    data: Dataset, plan: Plan, given: dict[str, Any], backend: Backend, make_booster: MakeBooster
) -> tuple[list[Member], dict[str, Any]]:
    """Return the fits to average, and a record of how they were chosen. Collective."""
    effort = HighEffort(Search(data, plan, given, backend, make_booster, THOROUGHNESS))
    return effort.choose_members(), effort.record


class HighEffort:
    """Continues a normal search. Its methods are collective.

    Each split makes its own features from its own training rows, so a held-out loss judges the whole procedure. The
    final fit makes the chosen features again from all rows.

    Attributes
    ----------
    record : dict
        What has been tried and kept, as `Booster.search` describes it.
    """

    def __init__(self, search: Search) -> None:
        self.search = search
        self.trials: Trials = search.trials  # on the features that have been kept so far
        self.chosen: dict[str, list[Hashable]] = {}  # the keys of the kept features, by family, from the best
        self.record: dict[str, Any] = {
            "metric": self.trials.metric.name,
            "n_splits": len(self.trials.splits),
            "trials": [],
            "features": [],
            "averaged": [],
            "score": None,
        }

    def choose_members(self) -> list[Member]:
        """Return the fits to average, each with its Dataset of all rows."""
        search = self.search
        if not search.trials.splits:
            return [Member(search.data, search.final_plan())]
        with progress_bar(search.plan.params, "Searching", len(FAMILIES) + 2, " steps") as bar:
            recipe, best = search.choose_recipe()
            strategy = best.plan.params.multi_strategy
            entries = []
            for other, trial in search.tried:
                self._note(other, trial, None)
                if trial.plan.params.multi_strategy == strategy:
                    entries.append(Entry(other, trial, False))
            self._advance(bar, best)
            # A split ranks its sources by its own gains, since the other splits have trained on its held-out rows.
            gains = np.array([total_gains(parts, search.data.n_features) for parts in best.forests])
            proposers = [self._proposer(kept, own) for (kept, _), own in zip(self.trials.splits, gains, strict=True)]
            for family in FAMILIES:
                best = self._try_family(family, proposers, recipe, best)
                self._advance(bar, best)
            if self.chosen:
                entries.append(Entry(recipe, best, True))
            entries += self._try_other_recipes(entries, strategy)
            chosen = self._choose_average(entries)
            bar.update()
        is_derived = any(entry.is_derived for entry in chosen)
        wide = self._derive(self._proposer(search.data, add_in_order(gains.T))) if is_derived else None
        members = []
        for index, (recipe, trial, is_derived) in enumerate(chosen):
            plan = search.lengthen(recipe, trial)
            plan = plan.changed(random_state=(plan.params.random_state + index) % 2**63)
            members.append(Member(wide if wide and is_derived else search.data, plan))
            self.record["averaged"].append(
                {"recipe": recipe.name, "derived": is_derived, "rounds": plan.params.n_estimators}
            )
        return members

    def _proposer(self, data: Dataset, gains: np.ndarray) -> Proposer:
        return Proposer.of(data, gains, self.search.quick, self.trials.backend)

    def _try_family(self, family: str, proposers: list[Proposer], recipe: Recipe, best: Trial) -> Trial:
        """Add a family's features if they lower the loss of the `best` trial so far, and return the new best."""
        proposed = [proposer.propose(family) for proposer in proposers]
        if not all(proposed):
            return best
        if family == ARITHMETIC:
            proposed = [
                screen(candidates, proposer.data, best.plan, self.trials.backend)
                for candidates, proposer in zip(proposed, proposers, strict=True)
            ]
        datasets = [kept for kept, _ in self.trials.splits]
        trials = self.trials.on(
            [with_derived(kept, [*new.values()]) for kept, new in zip(datasets, proposed, strict=True)]
        )
        trial = trials.run(best.plan, f"Trying {family}")
        is_better = trial.loss < best.loss - MIN_FALL * abs(best.loss)
        support = measure_support(trials, trial, proposed) if is_better else {}
        supported = sorted((key for key in support if support[key] > 0), key=lambda key: -support[key])
        self._note(recipe, trial, family, kept=bool(supported))
        if not supported:
            return best
        self.chosen[family] = supported
        self.trials = self.trials.on(
            [
                with_derived(kept, [new[key] for key in supported if key in new])
                for kept, new in zip(datasets, proposed, strict=True)
            ]
        )
        return trial

    def _try_other_recipes(self, entries: list[Entry], strategy: str) -> list[Entry]:
        """Run, on the kept features, the recipes that have not seen them."""
        search = self.search
        is_derived = bool(self.chosen)
        new = []
        for recipe in recipes.SMALL_RECIPES if search.is_small else recipes.RECIPES:
            if not any(entry.recipe == recipe and entry.is_derived == is_derived for entry in entries):
                trial = self.trials.run(search.cook(search.quick, recipe, strategy), f"Trying {recipe.name} trees")
                self._note(recipe, trial, "those kept" if is_derived else None)
                new.append(Entry(recipe, trial, is_derived))
        return new

    def _choose_average(self, entries: list[Entry]) -> list[Entry]:
        """Return the few trials whose mean margins have the least held-out loss, from the best one."""
        entries = sorted(entries, key=lambda entry: entry.trial.loss)

        def loss_of(group: tuple[Entry, ...]) -> float:
            by_split = zip(*(entry.trial.margins for entry in group), strict=True)
            return self.trials.loss([sum(margins[1:], margins[0]) / len(group) for margins in by_split])

        groups = [group for size in range(1, MAX_MEMBERS + 1) for group in itertools.combinations(entries, size)]
        loss, best = min(zip(map(loss_of, groups), groups, strict=True), key=lambda scored: scored[0])
        self.record["score"] = self._score(loss)
        return list(best)

    def _derive(self, proposer: Proposer) -> Dataset:
        """Return all rows with the chosen features."""
        features = []
        for family, keys in self.chosen.items():
            candidates = proposer.propose(family)
            found = [candidates[key] for key in keys if key in candidates]
            features += found[:MAX_ARITHMETIC] if family == ARITHMETIC else found
        wide = with_derived(proposer.data, features)
        self.record["features"] = wide.schema.shown_names[wide.schema.n_inputs :]
        return wide

    def _note(self, recipe: Recipe, trial: Trial, features: str | None, kept: bool | None = None) -> None:
        self.record["trials"].append(
            {
                "recipe": recipe.name,
                "multi_strategy": trial.plan.params.multi_strategy,
                "derived": features,
                "rounds": trial.n_rounds,
                "score": self._score(trial.loss),
                "kept": kept,
            }
        )

    def _score(self, loss: float) -> float | None:
        """Return a loss as the metric's value, or None if JSON cannot hold it."""
        return self.trials.sign * loss if math.isfinite(loss) else None

    def _advance(self, bar: Bar, best: Trial) -> None:
        bar.set_postfix({self.trials.metric.name: self._score(best.loss)}, refresh=False)
        bar.update()
