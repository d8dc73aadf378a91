"""Finding things in a download, whose copies differ in letter case."""

from pathlib import Path

from medshift.errors import InputError


def entries(folder: Path) -> dict[str, Path]:
    """A folder's visible entries by lower-case name. A missing folder has none."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if not path.name.startswith((".", "__")) and found.setdefault(path.name.lower(), path) != path:
            raise InputError(f"{path} and {found[path.name.lower()].name} are the same name. Keep one.")
    return found
