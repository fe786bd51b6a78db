"""Errors that are written for a person to read."""

import difflib
import re
from collections.abc import Iterable

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class HostError(Exception):
    """Something that the user can put right. The message names the cause and the fix, and needs no traceback."""


def describe(error: BaseException) -> str:
    """One line that names an exception's cause, looking through the groups that task groups add."""
    error = first_leaf(error)
    if isinstance(error, HostError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Use one of: {', '.join(choices)}." if choices else "Remove it."


def printable(text: str) -> str:
    """Escape what a terminal would obey. Line breaks and tabs stay."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
