"""The check's report, as plain text that can be pasted into a bug tracker."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from gpuboost.check.comparison import Comparison
from gpuboost.check.trial import MAX_DEPTH, STEPS

HEADERS = "Table", "Rows", "Rounds", "Step", "CPU ms", "GPU ms", "Speed-up", "Results"
METHOD = (
    f"Trees have depth {MAX_DEPTH}. A fit starts from a host table and includes binning. Predictions and SHAP values\n"
    "start from rows that are already on the device. Each time is one run, after compiling."
)


def format_facts(facts: dict[str, str]) -> str:
    return tabulate(facts.items(), tablefmt="plain", disable_numparse=True)


def format_comparisons(comparisons: Sequence[Comparison]) -> str:
    """The table of speeds, every difference, error and warning, and the verdict."""
    rows = [row for comparison in comparisons for row in _rows(comparison)]
    alignment = "left", "right", "right", "left", "right", "right", "right", "left"
    table = tabulate(rows, HEADERS, disable_numparse=True, colalign=alignment)
    findings = [finding for comparison in comparisons for finding in _findings(comparison)]
    return "\n\n".join([table, METHOD, *findings, _verdict(comparisons)])


def _rows(comparison: Comparison) -> list[list[str]]:
    case, rows = comparison.case, []
    if comparison.errors:
        return [[case.name, f"{case.n_rows:,}", str(case.n_rounds), "", "", "", "", "ERROR"]]
    for step in STEPS:
        cpu, gpu = comparison.seconds[step]
        n_rows = min(case.n_explained, case.n_rows) if step == "SHAP" else case.n_rows
        speeds = f"{cpu * 1000:,.1f}", f"{gpu * 1000:,.1f}", f"{cpu / gpu:.1f}x"
        outcome = "DIFFERENT" if step in comparison.differences else "identical"
        rows.append([case.name, f"{n_rows:,}", str(case.n_rounds), step, *speeds, outcome])
    return rows


def _findings(comparison: Comparison) -> list[str]:
    name, differences = comparison.case.name, comparison.differences
    findings = [
        *((f"Difference in {name}, {step}", differences[step]) for step in STEPS if step in differences),
        *((f"Error in {name}, on the {side}", error) for side, error in comparison.errors.items()),
        *((f"Warning in {name}", warning) for warning in comparison.warnings),
    ]
    return [f"{title}:\n{textwrap.indent(text, '    ')}" for title, text in findings]


def _verdict(comparisons: Sequence[Comparison]) -> str:
    if failed := [comparison.case.name for comparison in comparisons if comparison.has_failed]:
        return f"FAILED: {', '.join(failed)}. Please report this as a bug, with all of the text above."
    caveat = ", with warnings" if any(comparison.warnings for comparison in comparisons) else ""
    return f"PASSED{caveat}: the GPU's models, predictions and SHAP values equal the CPU's, bit for bit."
