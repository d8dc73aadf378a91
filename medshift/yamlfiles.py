"""The one reader and the one writer of YAML."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from medshift.errors import InputError
from medshift.files import atomic


def parse_yaml(source: str | Path, subject: str) -> Any:
    """The value in a piece of text or a file."""
    try:
        return YAML(typ="safe", pure=True).load(source)
    except OSError as error:
        raise InputError(f"{subject} cannot be read: {error.strerror}.") from None
    except (YAMLError, ValueError) as error:
        raise InputError(f"{subject} is not valid UTF-8 YAML: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    content = parse_yaml(path, str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def write_yaml(content: dict[str, Any], path: Path) -> None:
    yaml = YAML(typ="safe", pure=True)
    # LightningCLI reads YAML 1.1, where a fold called NO needs quotes.
    yaml.version = (1, 1)
    yaml.width = 110
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    with atomic(path) as partial:
        yaml.dump(content, partial)
