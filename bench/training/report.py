"""Formats the results as Markdown tables, with gpuboost's ratios to its peers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Result = dict[str, Any]
Case = tuple[str, int]  # table and depth

LOSS_TOLERANCE = 0.005  # losses this close count as equal
COLUMNS = "Table", "Depth", "Library", "Bin ms", "Round ms", "Fit s", "Predict ms", "Held-out loss", "Peak MB"
COLUMNS_OF_SPEEDS = "Table", "Depth", "Fastest peer", "Its rounds", "gpuboost's", "Rounds", "Binning plus rounds"


def text(results: list[Result]) -> str:
    """Return the whole report. Of several results for one library, table and depth, the fastest counts."""
    cases = by_case(results)
    kept = [result for found in cases.values() for result in found.values()]
    hardware = dict.fromkeys(result["hardware"] for result in kept)
    versions = dict.fromkeys(f"{result['library'].partition('-')[0]} {result['version']}" for result in kept)
    compared = {case: found for case, found in cases.items() if "gpuboost" in found and len(found) > 1}
    parts = [[f"{', '.join(hardware)}: {', '.join(versions)}"], table(cases)]
    if compared:
        parts += [table_of_speeds(compared), summary(compared)]
    return "\n\n".join("\n".join(lines) for lines in parts)


def by_case(results: list[Result]) -> dict[Case, dict[str, Result]]:
    cases: dict[Case, dict[str, Result]] = {}
    for result in results:
        found = cases.setdefault((Path(result["table"]).stem, result["depth"]), {})
        rivals = result, found.get(result["library"], result)
        found[result["library"]] = min(rivals, key=lambda run: _seconds(run, run["rounds"], with_binning=True))
    return cases


def rounds_to_match(ours: Result, peer: Result) -> int | None:
    """Return the rounds in which gpuboost reaches the peer's final loss, or None if its curve ends before that."""
    rounds, curve = peer["rounds"], ours["curve"]
    if abs(ours["loss"] / peer["loss"] - 1) <= LOSS_TOLERANCE:
        return rounds
    first = next((count for count, loss in enumerate(curve, 1) if loss <= peer["loss"]), None)
    # Past the best round the peer's final loss is not its best either, so reaching it early proves nothing.
    overfits = min(curve[:rounds]) < curve[rounds - 1]
    return max(first, rounds) if first and overfits else first


def speed(ours: Result, peer: Result, with_binning: bool) -> float:
    """Return the peer's time divided by gpuboost's, both to the peer's final loss."""
    rounds = rounds_to_match(ours, peer) or len(ours["curve"])
    return _seconds(peer, peer["rounds"], with_binning) / _seconds(ours, rounds, with_binning)


def table(cases: dict[Case, dict[str, Result]]) -> list[str]:
    """Return the lines of a Markdown table of each library's times, loss and memory."""
    rows = []
    for (name, depth), found in cases.items():
        for library, result in found.items():
            fit = _seconds(result, result["rounds"], with_binning=True)
            times = f"{result['bin_s'] * 1e3:.1f}", f"{result['round_s'] * 1e3:.3f}", f"{fit:.2f}"
            predict = f"{result['predict_s'] * 1e3:.2f}" if "predict_s" in result else ""
            rest = predict, f"{result['loss']:.5f}", f"{result['peak_bytes'] / 1e6:.0f}"
            rows.append((name if name[0].isdigit() else f"{name} {result['size']}", str(depth), library, *times, *rest))
    return _markdown(COLUMNS, rows)


def table_of_speeds(cases: dict[Case, dict[str, Result]]) -> list[str]:
    """Tabulate each case's speeds at equal loss. The peer that is named is the fastest without binning."""
    rows = []
    for (name, depth), found in cases.items():
        peer = _fastest_peer(found, with_binning=False)
        rounds = peer["rounds"], rounds_to_match(found["gpuboost"], peer) or "not reached"
        speeds = (f"{_least_speed(found, with_binning):.2f}x" for with_binning in (False, True))
        rows.append((name, str(depth), peer["library"], *map(str, rounds), *speeds))
    return _markdown(COLUMNS_OF_SPEEDS, rows)


def summary(cases: dict[Case, dict[str, Result]]) -> list[str]:
    """Return a line for each comparison, with its geometric mean and its worst case."""
    lines = []
    for title, with_binning in [("rounds", False), ("binning plus rounds", True)]:
        speeds = {case: _least_speed(found, with_binning) for case, found in cases.items()}
        lines += _describe(f"Speed of {title} over the fastest peer's, to equal loss", speeds, min, ".2f")
    binning = {case: [peer["bin_s"] for peer in _peers(found) if peer["bin_s"]] for case, found in cases.items()}
    speeds = {case: min(times) / cases[case]["gpuboost"]["bin_s"] for case, times in binning.items() if times}
    lines += _describe("Speed of binning over the fastest peer's", speeds, min, ".2f")
    for peer in "xgboost", "daal4py":
        speeds = {case: 1 / ratio for case, ratio in _ratios(cases, "predict_s", peer).items()}
        lines += _describe(f"Speed of prediction over {peer}'s", speeds, min, ".2f")
    for key, title, peer in [
        ("peak_bytes", "Peak memory", "xgboost"),
        ("peak_bytes", "Peak memory", "lightgbm"),
        ("loss", "Held-out loss", "xgboost"),
    ]:
        lines += _describe(f"{title} over {peer}'s", _ratios(cases, key, peer), max, ".4f")
    return lines + [
        f"- gpuboost does not reach {peer['library']}'s loss on {name}, depth {depth}. It is charged the "
        f"{len(found['gpuboost']['curve'])} rounds that it ran, so that speed is an upper bound."
        for (name, depth), found in cases.items()
        for peer in _peers(found)
        if rounds_to_match(found["gpuboost"], peer) is None
    ]


def _seconds(result: Result, rounds: int, with_binning: bool) -> float:
    return rounds * result["round_s"] + (result["bin_s"] if with_binning else 0)


def _peers(found: dict[str, Result]) -> list[Result]:
    return [result for name, result in found.items() if name != "gpuboost"]


def _fastest_peer(found: dict[str, Result], with_binning: bool) -> Result:
    return min(_peers(found), key=lambda peer: speed(found["gpuboost"], peer, with_binning))


def _least_speed(found: dict[str, Result], with_binning: bool) -> float:
    return speed(found["gpuboost"], _fastest_peer(found, with_binning), with_binning)


def _ratios(cases: dict[Case, dict[str, Result]], key: str, peer: str) -> dict[Case, float]:
    """Divide gpuboost's figure by the peer's, in the cases where both are above zero."""
    pairs = {case: (found["gpuboost"][key], found[peer][key]) for case, found in cases.items() if peer in found}
    return {case: ours / theirs for case, (ours, theirs) in pairs.items() if min(ours, theirs) > 0}


def _describe(title: str, ratios: dict[Case, float], pick_worst: Callable[..., Case], form: str) -> list[str]:
    if not ratios:
        return []
    worst, mean = pick_worst(ratios, key=ratios.get), geometric_mean(ratios.values())
    where = f"{worst[0]}, depth {worst[1]}"
    return [f"- {title}: {mean:{form}}x in the geometric mean; worst {ratios[worst]:{form}}x ({where})"]


def _markdown(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    rule = ["---"] * 3 + ["---:"] * (len(columns) - 3)
    return [f"| {' | '.join(row)} |" for row in (columns, rule, *rows)]
