"""LightningCLI as medshift uses it: it parses and builds, and `run.py` decides what happens where."""

import argparse
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from medshift.datamodules import CohortDataModule
from medshift.errors import InputError
from medshift.models import Task
from medshift.tracking import Wandb
from medshift.training.provenance import source_hashes

_LINKS = {"in_channels": "in_channels", "num_classes": "out_channels"}
_OPTIONAL_LINKS = {"input_size": "input_size", "vector_length": "vector_length"}
# Where and how fast a run happens. None of these changes what it computes.
_INCIDENTAL = (
    *("config", "ckpt_path", "arm", "wandb"),
    *("data.manifest", "data.splits", "data.cache_dir", "data.num_workers", "data.seed"),
    *("trainer.accelerator", "trainer.default_root_dir", "trainer.logger", "trainer.log_every_n_steps"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.profiler"),
)


class RunParser(LightningCLI):
    """The model and data of one run. It builds no Trainer, so a study can check its runs with it."""

    model: Task
    datamodule: CohortDataModule

    def __init__(self, args: list[str] | dict[str, Any], prog: str = "medshift") -> None:
        super().__init__(
            Task,
            CohortDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            args=args,
            run=False,
            seed_everything_default=0,
            # Lightning's own default would take every GPU, and so multiply the batch size.
            trainer_defaults={"devices": 1, "num_sanity_val_steps": 0},
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": prog, "exit_on_error": False},
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=Path | None, help="By default, the run's best checkpoint.")
        parser.add_argument("--arm", type=str, default="default", help="The run's arm in its result tables.")
        parser.add_argument("--wandb", type=Wandb, default=Wandb())
        parser.link_arguments("seed_everything", "data.init_args.seed")
        for source, target in (_LINKS | _OPTIONAL_LINKS).items():
            parser.link_arguments(
                f"data.{source}", f"model.init_args.network.init_args.{target}", apply_on="instantiate"
            )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_object(args) if isinstance(args, dict) else parser.parse_args(args)
        except argparse.ArgumentError as error:
            raise InputError(f"A setting is unknown or invalid. Correct or remove it. {error}") from None
        if self.config.get("data") is None:
            raise InputError("The config has no `data` section. Add one, or use a run's config.yaml.")

    def _set_seed(self) -> None:
        seed = self.config["seed_everything"]
        if isinstance(seed, bool) or not 0 <= seed < 2**32:
            raise InputError(f"{seed} cannot be a seed. Give seeds from 0 to 2^32 - 1.")
        seed_everything(seed, workers=True, verbose=False)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\nGiven value type")[0]  # the rest repeats every setting
            raise InputError(f"The model or data cannot be built. Check their settings. {cause}") from None
        self.model.attach(self.datamodule)
        if (network := getattr(self.model, "network", None)) is not None:
            # The links skip a network that lacks the argument, which would keep its own default.
            accepted = inspect.signature(type(network)).parameters
            if lacking := [name for name in _LINKS.values() if name not in accepted]:
                raise InputError(
                    f"The network {type(network).__name__} has no argument {' or '.join(lacking)}, which "
                    "medshift sets from the data. Wrap it in a class that has."
                )

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None

    def build_trainer(self, **overrides: Any) -> Trainer:
        return super().instantiate_trainer(**overrides)

    def resolved(self) -> dict[str, Any]:
        """The whole config with every default filled in."""
        return json.loads(self._dumped)

    @cached_property
    def _dumped(self) -> str:
        try:
            return self.parser.dump(self.config, format="json", skip_none=False)
        except ValueError as error:
            raise InputError(
                f"A class has a default that cannot be recorded. Give that setting a plain value. {error}"
            ) from None

    def settings(self) -> dict[str, Any]:
        """All that the run's results depend on, by dotted key, with the data as hashes."""
        flat = {key: value for key, value in _flatten(self.resolved(), "") if key not in _INCIDENTAL}
        cohort = {f"cohort.{name}": value for name, value in self.datamodule.fingerprints.items()}
        return flat | cohort | source_hashes(self.resolved())

    def try_step(self) -> None:
        """Refuse a network or loss that cannot take the data's batches, before any time is spent."""
        batch = self.datamodule.blank_batch()
        if method := self.model.method:  # it may need the real batch's centers, and several cases of each
            turns = torch.arange(self.datamodule.batch_size)
            batch = {name: values[turns % len(values)] for name, values in batch.items()}
            trained = self.datamodule.domains[self.datamodule.roles == "train"]
            batch["domain"] = turns % max(len(set(trained)), method.centers_in_batch)
        try:
            with torch.inference_mode():
                self.model.try_batch(batch)
        except InputError:
            raise
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"The network and loss cannot take inputs of shape {self.datamodule.input_shape}. "
                f"{self.model.shape_advice} {error}"
            ) from None


def changed_settings(recorded: dict[str, Any], current: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Old and new values by key. An option that only one version of a library has is no change."""
    recorded = _own_defaults(recorded) | recorded
    # A class stands under its setting's own key, where the other side may have null or a name.
    recorded, current = (
        {key.removesuffix(".class_path"): value for key, value in side.items()}
        for side in (recorded, current)
    )
    return {
        key: (old, current[key]) for key, old in recorded.items() if key in current and current[key] != old
    }


def _own_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """The defaults of the data and model classes: a run from before one of their options had its default."""
    defaults: dict[str, Any] = {}
    for section in ("data", "model"):
        with suppress(KeyError, ImportError, AttributeError):  # a class that is gone shows as a change itself
            options = inspect.signature(resolve_name(settings[f"{section}.class_path"])).parameters.values()
            plain = [option for option in options if isinstance(option.default, str | int | float | None)]
            defaults |= {f"{section}.{option.name}": option.default for option in plain}
    return defaults


def _flatten(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if "class_path" in section:
        extras = {"class_path": section["class_path"], "dict_kwargs": section.get("dict_kwargs")}
        section = {**extras, **section.get("init_args", {})}
    for key, value in section.items():
        if isinstance(value, dict) and ("class_path" in value or prefix + key == "trainer"):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
