"""The experiment file: finding it, resolving it, and checking its keys."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from medshift.errors import InputError, some
from medshift.options import explained
from medshift.study.merge import Tree, leaves, merged, with_init_args
from medshift.yamlfiles import parse_yaml, read_yaml

_RUN_SECTIONS = ("data", "model", "trainer")
# A study sets these for each run, by the means given.
_SET_BY_STUDY = {
    "data.manifest": "--data",
    "data.splits": "--splits",
    "data.cache_dir": "--cache",
    "data.protocol": "protocols",
    "data.protocols": "protocols",
    "data.fold": "--fold",
    "data.seed": "seeds",
    "model.network.in_channels": "data.channels",
    "model.network.out_channels": "the task's classes",
    "model.network.input_size": "data.size",
    "model.network.vector_length": "data.topology",
    "trainer.default_root_dir": "--output",
}
_OrEmpty = BeforeValidator(lambda value: {} if value is None else value)
Section = Annotated[dict[str, Any], _OrEmpty]


class Experiment(BaseModel):
    """A resolved experiment. `data`, `model` and `trainer` are LightningCLI's, which checks them."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: str
    dataset: str | None = None
    dataset_options: Section = {}
    phantom: str | None = None
    tiling: Section = {}
    merge_centers: Annotated[dict[str, str], _OrEmpty] = {}
    protocols: dict[str, Section] = Field(min_length=1)
    splits: str | None = None
    seeds: list[Annotated[int, Field(ge=0, lt=2**32, strict=True)]] = Field([0], min_length=1)
    arms: dict[Annotated[str, Field(min_length=1)], Section] = Field({"default": {}}, min_length=1)
    data: dict[str, Any]
    model: dict[str, Any]
    trainer: Section = {}
    wandb: Section = {}

    def arm_settings(self, arm: str) -> Tree:
        """`data`, `model` and `trainer` with the arm applied, without `init_args` levels."""
        return merged({name: getattr(self, name) for name in _RUN_SECTIONS}, self.arms[arm])

    def arm_config(self, arm: str) -> Tree:
        return with_init_args(self.arm_settings(arm))


def load_experiment(name: str, demo: bool = False, assignments: Sequence[str] = ()) -> Experiment:
    """Merge what the file extends, the file, its `demo` if wanted, and `KEY=VALUE` assignments."""
    path = _locate(name, Path.cwd())
    layers = _layers(path, [])
    demos = [layer.pop("demo", None) or {} for layer in layers]
    if not all(isinstance(layer, dict) for layer in demos):
        raise InputError(f"{path}: demo must hold `key: value` lines.")
    settings = [parse_assignment(assignment) for assignment in assignments]
    tree: Tree = {}
    for layer in [*layers, *(demos if demo else []), *settings]:
        tree = merged(tree, layer)
    with explained(f"The experiment {name}", ["extends", "demo", *Experiment.model_fields]):
        experiment = Experiment(**{"name": path.stem, **tree})
    for arm in experiment.arms:
        _check_arm(experiment, arm, [key for setting in settings for key, _ in leaves(merged({}, setting))])
    return experiment


def _locate(name: str, folder: Path, exclude: Sequence[Path] = ()) -> Path:
    """A file, or else a shipped experiment."""
    shipped = Path(str(resources.files("medshift.experiments")))
    for path in (folder / name, shipped / name, shipped / f"{name}.yaml"):
        if path.is_file() and path.resolve() not in exclude:
            return path.resolve()
    raise InputError(
        f"There is no experiment {name}{' that is not already extended' * bool(exclude)}. Give a YAML file, "
        f"or one of {some(sorted(path.stem for path in shipped.glob('*.yaml')), 50)}."
    )


def _layers(path: Path, extending: list[Path]) -> list[Tree]:
    """The file's contents after those of the files that it extends."""
    layer = read_yaml(path)
    if isinstance(layer.get("splits"), str):
        layer["splits"] = str(path.parent / layer["splits"])
    if (parent := layer.pop("extends", None)) is None:
        return [layer]
    chain = [*extending, path]
    return [*_layers(_locate(str(parent), path.parent, chain), chain), layer]


def parse_assignment(assignment: str) -> Tree:
    key, equals, value = assignment.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as trainer.max_epochs=50.")
    return {key.strip(): parse_yaml(value, f"The value in --set {assignment}")}


def _check_arm(experiment: Experiment, arm: str, assigned: list[str]) -> None:
    settings = experiment.arm_settings(arm)
    if unknown := [key for key in settings if key not in _RUN_SECTIONS]:
        raise InputError(f"arms.{arm}.{unknown[0]} is not a known key. An arm sets data, model or trainer.")
    before = dict(leaves({name: getattr(experiment, name) for name in _RUN_SECTIONS}))
    after = dict(leaves(settings))
    for section in ("data", "model"):
        if f"{section}.class_path" not in after:
            raise InputError(
                f"Arm {arm} has no {section}.class_path. Add it, or extend a shipped experiment."
            )
    for key in assigned:
        # An arm with no such section at all, as trees have no network, overrides nothing in it.
        has_section = any(other.startswith(key.rpartition(".")[0] + ".") for other in after)
        if key in before and has_section and (key not in after or after[key] != before[key]):
            raise InputError(f"Arm {arm} would override --set {key}. Set arms.{arm}.{key} instead.")
    for key in _SET_BY_STUDY.keys() & after.keys():
        raise InputError(
            f"{key} is set for each run from {_SET_BY_STUDY[key]}. Remove it from the experiment."
        )
