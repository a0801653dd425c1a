"""The boosting loop. It grows rounds in batches, until they are done, patience runs out or a callback says stop."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gpuboost.callbacks import Progress
from gpuboost.model.checkpoint import CheckpointLogs
from gpuboost.params import Params, check_params
from gpuboost.training.history import History
from gpuboost.training.run import Run, grow_together

QUIET_SECONDS = 2  # a shorter fit shows no bar unless asked

MakeBooster = Callable[[Run, History], Any]  # wraps the model so far, for callbacks and for Ctrl-C


class Bar(tqdm):
    """A progress bar that starts no monitoring thread."""

    monitor_interval = 0  # its thread would outlive the fit


def boost(runs: Sequence[Run], params: Params, history: History, make_booster: MakeBooster | None, title: str) -> None:
    """Grow the runs side by side, and record their mean scores in `history`. Collective.

    A batch's callbacks are called once it has been grown, so `history` may stop before the runs do. After Ctrl-C, the
    exception's attribute `booster` has the rounds so far. `title` is shown on the progress bar.
    """
    snapshot = None if make_booster is None else functools.partial(make_booster, runs[0], history)
    with handing_over(snapshot, runs[0], history):
        _advance(runs, params, history, snapshot, title)


@contextlib.contextmanager
def handing_over(snapshot: Callable[[], Any] | None, run: Run, history: History) -> Iterator[None]:
    """After Ctrl-C, give the exception the model so far as its attribute `booster`, if there are new rounds."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if snapshot is not None and history.n_rounds > run.first_round:
            vars(interrupt)["booster"] = snapshot()
        raise


def progress_bar(params: Params, title: str, total: int | None, unit: str = " rounds") -> Bar:
    """Return a bar that shows itself as `verbose` asks."""
    if params.verbose is None:
        return Bar(total=total, desc=title, unit=unit, disable=None, delay=QUIET_SECONDS, leave=False)
    return Bar(total=total, desc=title, unit=unit, disable=params.verbose is not True)


def _advance(
    runs: Sequence[Run], params: Params, history: History, snapshot: Callable[..., Any] | None, title: str
) -> None:
    """Run the loop of `boost`. `snapshot` returns the model so far, for callbacks."""
    stop = history.n_rounds + params.n_estimators
    callbacks = params.callbacks or []
    period = 0 if isinstance(params.verbose, bool | None) else max(params.verbose, 0)
    logs = CheckpointLogs(lambda since: snapshot(since=since).model) if snapshot else None
    with (
        logs or contextlib.nullcontext(),
        progress_bar(params, title, None if history.patience else params.n_estimators) as bar,
    ):
        while (count := int(min(stop - history.n_rounds, history.rounds_left, runs[0].batch_rounds))) > 0:
            results = grow_together(runs, learning_rates(params, history.n_rounds, count))
            means = {
                name: {metric: _mean([curves[name][metric] for curves in results]) for metric in metrics}
                for name, metrics in results[0].items()
            }
            for index in range(count):
                scores = {
                    name: {metric: curve[index] for metric, curve in curves.items()} for name, curves in means.items()
                }
                history.add(scores)
                progress = Progress(history.n_rounds - 1, scores, snapshot, logs.save if logs else None)
                answers = [callback.after_round(progress) for callback in callbacks]  # each gets its turn
                is_last = any(answers) or history.n_rounds == stop or history.rounds_left <= 0
                if period and (progress.iteration % period == 0 or is_last):
                    _log(progress)
                if any(answers):
                    return
            if scores:
                bar.set_postfix(list(scores.values())[-1], refresh=False)
            bar.update(count)


def _log(progress: Progress) -> None:
    scores = (
        f"{name}-{metric}:{score:.6g}" for name, metrics in progress.scores.items() for metric, score in metrics.items()
    )
    print(f"[{progress.iteration}]", *scores, sep="\t", flush=True)


def _mean(curves: list[np.ndarray]) -> list[float]:
    return (functools.reduce(np.add, curves) / len(curves)).tolist()  # in one order, whatever the batch


def learning_rates(params: Params, first_round: int, count: int) -> np.ndarray:
    """Return the rates of `count` rounds."""
    return np.array([_learning_rate(params, first_round + index) for index in range(count)])


def _learning_rate(params: Params, iteration: int) -> float:
    """Return a round's rate: that of the last callback which gives one, or else the parameter."""
    rate = params.learning_rate
    for callback in params.callbacks or []:
        rate = check_params({"learning_rate": callback.learning_rate(iteration)}).get("learning_rate", rate)
    return rate
