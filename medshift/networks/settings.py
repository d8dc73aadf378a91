"""Refusing a network's invalid settings, all at once."""

from collections.abc import Mapping

from medshift.errors import refuse


def require(rules: Mapping[str, bool]) -> None:
    """Raise one `InputError` that lists every rule that is not kept."""
    refuse("The network", [f"model.network.{rule}." for rule, kept in rules.items() if not kept])
