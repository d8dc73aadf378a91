"""The one merge behind `extends`, `demo`, `--set` and arms.

Dots in a key mean nesting. Settings are held without `init_args` levels, which `with_init_args` puts back.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from medshift.errors import InputError

Tree = dict[str, Any]
# Their keys are the user's own names, in which a dot is only a dot.
_NAMED = ("arms", "protocols", "merge_centers")
_BESIDE_INIT_ARGS = ("class_path", "dict_kwargs")


def merged(base: Tree, overrides: Mapping[str, Any]) -> Tree:
    """Mappings merge. Lists, `arms`, `protocols` and anything with a `class_path` replace."""
    tree = copy.deepcopy(base)
    for key, value in overrides.items():
        if key in _NAMED and isinstance(value, Mapping):
            kept = tree.get(key) if key == "merge_centers" and value else None
            tree[key] = {**(kept or {}), **{name: _normal(entry) for name, entry in value.items()}}
        else:
            _assign(tree, key, value)
    return tree


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not a mapping, with its dotted key."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_init_args(value: Any) -> Any:
    """Settings in the form that LightningCLI reads."""
    if isinstance(value, list):
        return [with_init_args(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: with_init_args(item) for key, item in value.items()}
    if "as_class" in items:  # another class with the same settings
        items["class_path"] = items.pop("as_class")
    if "class_path" not in items:
        return items
    return {**{key: items.pop(key) for key in _BESIDE_INIT_ARGS if key in items}, "init_args": items}


def _assign(tree: Tree, key: object, value: Any) -> None:
    path = [part for part in str(key).split(".") if part != "init_args"]
    for depth, part in enumerate(path[:-1], start=1):
        if tree.get(part) is None:
            tree[part] = {}
        if not isinstance(tree := tree[part], dict):
            raise InputError(
                f"{key} cannot be set, as {'.'.join(path[:depth])} is not a mapping. Set it whole."
            )
    if isinstance(value, Mapping):
        if path and not isinstance(tree.get(path[-1]), dict):
            tree[path[-1]] = {}
        # A class_path clears its section, so it goes first wherever it was written.
        for name in sorted(
            value, key=lambda name: (not str(name).endswith("class_path"), str(name).count("."))
        ):
            _assign(tree[path[-1]] if path else tree, name, value[name])
    elif path:
        if path[-1] == "class_path":
            tree.clear()
        tree[path[-1]] = _normal(value)


def _normal(value: Any) -> Any:
    if isinstance(value, Mapping):
        tree: Tree = {}
        _assign(tree, "init_args", value)
        return tree
    return [_normal(item) for item in value] if isinstance(value, list) else value
