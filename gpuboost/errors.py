"""Says which of several inputs an error is about."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(f"In {place}: {error}") from error
