"""Makes errors and warnings safe to publish, by taking the user's name and folders out of them."""

import contextlib
import getpass
import os
import re
import traceback

# The folders of an absolute path, on POSIX or Windows, also where it follows a compiler's -I.
FOLDERS = re.compile(r"""(?:(?<![\w.])|(?<=-I))(?:~|[A-Za-z]:)?[/\\]+(?!\s)(?:[^/\\\s"':]+[/\\]+)*""")


def redact(text: str) -> str:
    """Cut every absolute path down to its last part, and hide the user's name."""
    home = os.path.expanduser("~")
    if os.path.dirname(home) != home:  # a container's home may be the root folder
        text = text.replace(home, "~")  # first, because it may contain spaces
    text = FOLDERS.sub(".../", text)
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        text = re.sub(rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])", "<user>", text)
    return text


def format_error(error: BaseException) -> str:
    """Format an error and its causes, with tracebacks that name modules instead of files."""
    lines = [redact(f"{type(error).__name__}: {error}".strip())]
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        lines.append(f"  in {frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}, line {line_number}")
    if error.__cause__ is not None:
        lines.append(f"Caused by {format_error(error.__cause__)}")
    return "\n".join(lines)
