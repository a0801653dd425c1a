""" "Did you mean ...?" hints for unknown names."""

from collections.abc import Collection, Mapping

MIN_LIKENESS = 0.75  # below it, the nearest spelling is seldom what was meant


def suggest(name: str, known: Collection[str], aliases: Mapping[str, str]) -> str:
    """Return " Did you mean 'x'?" for the known name that is closest to `name`, or "" if none is close.

    `aliases` maps other libraries' names to ours. An alias whose meaning is not among `known` gets no hint.
    """
    spellings = {alias: ours for alias, ours in aliases.items() if ours in known} | {ours: ours for ours in known}
    if name.lower() in aliases and name.lower() not in spellings:
        return ""
    found = closest(name, spellings)
    return "" if found is None else f" Did you mean {spellings[found]!r}?"


def closest(name: str, known: Collection[str]) -> str | None:
    """Return the one of the `known` lower-case names that is closest to `name`, or None if none is close."""
    import difflib

    return next(iter(difflib.get_close_matches(name.lower(), known, n=1, cutoff=MIN_LIKENESS)), None)


def by_alias(spellings: Mapping[str, str]) -> dict[str, str]:
    """Turn `{our_name: "alias other_alias"}` into `{alias: our_name}`."""
    return {alias: ours for ours, aliases in spellings.items() for alias in aliases.split()}
