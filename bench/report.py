"""The results as a Markdown table, and gpuboost's ratios to its peers."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

Result = dict[str, Any]

LOSS_TOLERANCE = 0.005  # a Falcata mode is a peer only where its loss is this close to XGBoost's
RATIOS = {"bin_s": "binning", "round_s": "a round", "fit_s": "binning plus rounds", "predict_s": "prediction"}
SIZES = [("peak_bytes", "Peak memory", "xgboost"), ("peak_bytes", "Peak memory", "lightgbm")]
SIZES += [("loss", "Held-out loss", "xgboost")]
COLUMNS = "Table", "Depth", "Library", "Bin ms", "Round ms", "Fit s", "Predict ms", "Held-out loss", "Peak MB"


def by_case(results: list[Result]) -> dict[tuple[str, int], dict[str, Result]]:
    cases: dict[tuple[str, int], dict[str, Result]] = {}
    for result in results:
        cases.setdefault((Path(result["table"]).stem, result["depth"]), {})[result["library"]] = result
    return cases


def table(results: list[Result]) -> list[str]:
    rows = [COLUMNS, ("---",) * 3 + ("---:",) * 6]
    for (name, depth), libraries in by_case(results).items():
        for library, result in libraries.items():
            times = f"{result['bin_s'] * 1e3:.1f}", f"{result['round_s'] * 1e3:.2f}", f"{result['fit_s']:.2f}"
            rest = f"{result['predict_s'] * 1e3:.1f}", f"{result['loss']:.5f}", f"{result['peak_bytes'] / 1e6:.0f}"
            rows.append((f"{name} {result['size']}", str(depth), library, *times, *rest))
    return [f"| {' | '.join(row)} |" for row in rows]


def peers(libraries: dict[str, Result]) -> list[Result]:
    worst_loss = libraries["xgboost"]["loss"] * (1 + LOSS_TOLERANCE)
    return [
        result
        for name, result in libraries.items()
        if name != "gpuboost" and (not name.startswith("falcata") or result["loss"] <= worst_loss)
    ]


def summary(results: list[Result]) -> list[str]:
    cases = {case: found for case, found in by_case(results).items() if {"gpuboost", "xgboost"} <= found.keys()}
    if not cases:
        return []

    def describe(ratios: dict[tuple[str, int], float], worst: tuple[str, int], form: str) -> str:
        mean = geometric_mean(ratios.values())
        return f"{mean:{form}}x in the geometric mean; worst {ratios[worst]:{form}}x ({worst[0]}, depth {worst[1]})"

    lines = []
    for key, title in RATIOS.items():
        ratios = {
            case: min(peer[key] for peer in peers(found)) / found["gpuboost"][key] for case, found in cases.items()
        }
        worst = min(ratios, key=ratios.__getitem__)
        lines.append(f"- Speed of {title} over the fastest peer's: {describe(ratios, worst, '.2f')}")
    for key, title, peer in SIZES:
        ratios = {
            case: found["gpuboost"][key] / (found[peer][key] or 1) for case, found in cases.items() if peer in found
        }
        if ratios and min(ratios.values()) > 0:
            lines.append(f"- {title} over {peer}'s: {describe(ratios, max(ratios, key=ratios.__getitem__), '.4f')}")
    return lines
