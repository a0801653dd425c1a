"""The search at normal effort: trial fits choose a recipe, the rounds, the rate and the scale of the margins."""

from typing import Any

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.model.model import Model
from gpuboost.params import TREE_PER_OUTPUT, VECTOR_LEAVES, Params
from gpuboost.training import defaults, recipes
from gpuboost.training.loop import MakeBooster
from gpuboost.training.plan import Plan
from gpuboost.training.recipes import Recipe
from gpuboost.training.search.splits import search_splits, usable_splits
from gpuboost.training.search.trials import Trial, Trials, for_trials

SEARCH_ROUNDS = 320
SEARCH_RATE = 0.15
LARGE_ROWS = 50_000  # with more, a deep trial that goes far has no rival
# Classes whose loss falls to this fraction are well apart. Vector leaves suit those, so no other trees are tried.
SEPARABLE_LOSS = 0.25
# A fit's path is its rate times its rounds. The final fit takes a longer path than the best trial, by a factor that is
# small if noise ended the trial early, and larger if it went on until its steps were too coarse.
SHORT_PATH = 15
SHORT_STRETCH, LONG_STRETCH = 1.2, 1.5
MIN_RATE = 0.025
CHEAP_ROWS = 100_000
CHEAP_ROUNDS, COSTLY_ROUNDS = 1000, 700  # the most for a small table with one output, and for any other


class Search:
    """The trials of one untuned fit, and the rules that turn their results into a plan. Its methods are collective.

    Trials stop early at a high learning rate. The final fit, on all rows, covers a somewhat longer path in smaller
    steps.

    Attributes
    ----------
    trials : Trials
        It has no splits if the rows are too few.
    tried : list of (Recipe, Trial)
        Every trial so far.
    """

    def __init__(
        self,
        data: Dataset,
        plan: Plan,
        given: dict[str, Any],
        backend: Backend,
        make_booster: MakeBooster,
        thoroughness: int = 1,
    ) -> None:
        self.data = data
        self.plan = plan
        self.given = given
        self.is_small = data.n_total < defaults.SMALL_TABLE_ROWS
        quick = for_trials(plan)
        self.has_rate = "learning_rate" in given or bool(quick.params.callbacks)
        if self.has_rate:
            quick = quick.changed(n_estimators=defaults.MAX_ROUNDS)
        else:
            quick = quick.changed(learning_rate=SEARCH_RATE, n_estimators=SEARCH_ROUNDS)
        splits = search_splits(data, quick, backend, thoroughness)
        self.quick = quick.changed(base_score=plan.base_score(data, backend))
        self.trials = Trials(splits, quick, backend, make_booster, self._may_scale())
        self.tried: list[tuple[Recipe, Trial]] = []

    def _may_scale(self) -> bool:
        """Return whether to fit `margin_scale`. It would scale a start that the user gave, and few rows mislead it."""
        has_own_start = "base_score" in self.given or self.data.targets.base_margin is not None
        is_open = "margin_scale" in self.plan.objective.param_names and "margin_scale" not in self.given
        return is_open and not has_own_start and not self.is_small

    def final_plan(self) -> Plan:
        """Choose a recipe, and return the plan for the fit on all rows."""
        if not self.trials.splits:
            return self.plan if self.is_small else self.plan.changed(n_estimators=Params.n_estimators)
        return self.lengthen(*self.choose_recipe())

    def choose_recipe(self) -> tuple[Recipe, Trial]:
        """Try the deep recipe and a smaller one, with vector leaves where they may help, and return the best."""
        plan = self.plan
        may_share = defaults.may_choose_vector_leaves(self.given, plan.objective, plan.n_outputs)
        is_open = may_share and not plan.has_vector_leaves and not self.is_small
        strategy = VECTOR_LEAVES if is_open else plan.params.multi_strategy
        first = self.try_recipe(recipes.SMALL_DEEP if self.is_small else recipes.DEEP, strategy)
        if self.is_small:
            self.try_recipe(recipes.SMALL_SHALLOW, strategy)
        elif first.path < SHORT_PATH:
            self.try_recipe(recipes.SHALLOW, strategy)
        elif self.data.n_total < LARGE_ROWS:
            self.try_recipe(recipes.MEDIUM, strategy)
        recipe, best = self.best_so_far()
        if is_open and not (plan.objective.is_softmax and best.loss < SEPARABLE_LOSS * best.first_loss):
            self.try_recipe(recipe, TREE_PER_OUTPUT)
        return self.best_so_far()

    def best_so_far(self) -> tuple[Recipe, Trial]:
        return min(self.tried, key=lambda entry: entry[1].loss)

    def try_recipe(self, recipe: Recipe, strategy: str) -> Trial:
        """Run a trial of a recipe on the user's own columns."""
        trial = self.trials.run(self.cook(self.quick, recipe, strategy), f"Trying {recipe.name} trees")
        self.tried.append((recipe, trial))
        return trial

    def cook(self, plan: Plan, recipe: Recipe, strategy: str) -> Plan:
        """Return a plan with a recipe's values for what the user has left unset, and with this `multi_strategy`."""
        plan = plan.changed(multi_strategy=strategy)
        leaf_size = plan.n_outputs if plan.has_vector_leaves else 1
        shape = recipe.params(self.given, self.data, plan.objective, leaf_size)
        return plan.changed(**shape, **recipe.penalties(self.given, plan.objective, vars(self.plan.params)))

    def lengthen(self, recipe: Recipe, trial: Trial) -> Plan:
        """Return the plan for a fit on all rows that follows a trial."""
        plan = self.cook(self.plan, recipe, trial.plan.params.multi_strategy)
        if self.trials.fits_scale:
            plan = plan.changed(margin_scale=trial.margin_scale)
        rate = self._final_rate(trial)
        return plan.changed(learning_rate=rate, n_estimators=round(self._final_path(trial) / rate))

    def _final_rate(self, trial: Trial) -> float:
        """Return the lowest rate at which the final fit takes no more rounds than its size allows."""
        if self.has_rate:
            return trial.plan.params.learning_rate
        max_rounds = CHEAP_ROUNDS if self.data.n_total <= CHEAP_ROWS and self.plan.n_outputs == 1 else COSTLY_ROUNDS
        return max(round(self._final_path(trial) / max_rounds, 3), MIN_RATE)

    def _final_path(self, trial: Trial) -> float:
        is_short = self.has_rate or self.is_small or trial.path < SHORT_PATH
        return trial.path * (SHORT_STRETCH if is_short else LONG_STRETCH)


def search_length(data: Dataset, plan: Plan, model: Model, backend: Backend, make_booster: MakeBooster) -> Plan:
    """Plan to continue a model by as many rounds as help on held-out rows, which may be none. Collective."""
    has_loss = not callable(plan.params.objective) or plan.params.eval_metric is not None
    quick = for_trials(plan)
    splits = usable_splits(data, quick, quick.metrics[0], backend) if has_loss else []
    if not splits:
        return plan.changed(n_estimators=min(model.forest.n_rounds, Params.n_estimators))
    trial = Trials(splits, quick, backend, make_booster).run(quick, "Trying more rounds", model)
    return plan.changed(n_estimators=round(trial.n_rounds * SHORT_STRETCH))
