"""Puts Numba's IR in static single assignment form, so that each assignment to a name can have a type of its own.

The steps are Numba's. It rewrites the whole function twice for each variable; here only the blocks that matter are.
"""

from collections import defaultdict
from typing import Any

from numba.core import analysis, ssa


def convert(blocks: dict[int, Any]) -> None:
    """Give each assignment a variable of its own, and add the phi nodes where they meet, in place."""
    graph = analysis.compute_cfg_from_blocks(blocks)
    frontiers, variables_of = ssa._iterated_domfronts(graph), ssa._CacheListVars()
    mentions = defaultdict(set)
    for label, block in blocks.items():
        for statement in block.body:
            for variable in statement.list_vars():
                mentions[variable.name].add(label)
    for name in ssa._find_defs_violators(blocks, graph):
        renamed, definitions = ssa._fresh_vars(_select(blocks, mentions[name]), name)
        blocks.update(renamed)
        labels = mentions[name] | ssa._compute_phi_locations(frontiers, definitions)
        blocks.update(ssa._fix_ssa_vars(_select(blocks, labels), name, definitions, graph, frontiers, variables_of))


def _select(blocks: dict[int, Any], labels: set[int]) -> dict[int, Any]:
    return {label: block for label, block in blocks.items() if label in labels}
