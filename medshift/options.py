"""Checking options from a user's YAML against a function's signature."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError, validate_call

from medshift.errors import InputError, refuse, some

Result = TypeVar("Result")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


@contextmanager
def explained(subject: str, known: list[str]) -> Iterator[None]:
    """Turn pydantic's errors into an `InputError` that names each key."""
    try:
        yield
    except ValidationError as error:
        refuse(
            subject,
            [
                ".".join(map(str, fault["loc"]))
                + (
                    f" is not a known key. Remove it, or use one of {some(known, 20)}."
                    if fault["type"] in _UNKNOWN_KEY
                    else f": {fault['msg']}."
                )
                for fault in error.errors()
            ],
        )


def call_with_options(
    function: Callable[..., Result], first: object, options: Mapping[str, Any], subject: str
) -> Result:
    """`function(first, **options)`, with the options checked against its annotations."""
    checked = validate_call(function, config={"arbitrary_types_allowed": True})  # type: ignore[call-overload]
    with explained(subject, list(function.__annotations__)[1:-1]):
        return checked(first, **options)


def choose(choices: Mapping[str, Result], name: str, kind: str) -> Result:
    if name not in choices:
        raise InputError(f"There is no {kind} {name}. Choose from {some(choices, 50)}.")
    return choices[name]
