"""The error that means "fix your input", which the command line shows without a traceback."""

from collections.abc import Iterable, Mapping, Sequence

BAD_INPUT_STATUS = 2


class InputError(ValueError):
    """Bad input. The message names the file, the row or case, and the cure."""


def refuse(subject: object, problems: Sequence[str]) -> None:
    """Raise one error that lists every problem, if there are any."""
    if problems:
        listed = "\n".join(f"  - {problem}" for problem in problems)
        raise InputError(f"{subject} has {counted(len(problems), 'problem')}:\n{listed}")


def require(section: str, rules: Mapping[str, bool]) -> None:
    """Refuse a section's settings, with every rule that they break."""
    refuse(f"The {section} section", [f"{section}.{rule}." for rule, kept in rules.items() if not kept])


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[object], limit: int = 10) -> str:
    """The first items as a list for a message, and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
