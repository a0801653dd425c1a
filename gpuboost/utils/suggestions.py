"""What an error offers in place of an unknown name."""

import difflib
from collections.abc import Collection, Mapping

MIN_LIKENESS = 0.75  # below it, the nearest spelling is seldom what was meant


def suggest(name: str, known: Collection[str], aliases: Mapping[str, str]) -> str:
    """A sentence after a space, or nothing if there is no fair guess. `aliases` maps other libraries' names to ours."""
    spellings = {alias: own for alias, own in aliases.items() if own in known} | {own: own for own in known}
    if name.lower() in aliases and name.lower() not in spellings:
        return ""
    found = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=MIN_LIKENESS)
    return f" Did you mean {spellings[found[0]]!r}?" if found else ""


def by_alias(spellings: Mapping[str, str]) -> dict[str, str]:
    """From each of our names and its aliases, parted by spaces."""
    return {alias: own for own, aliases in spellings.items() for alias in aliases.split()}
