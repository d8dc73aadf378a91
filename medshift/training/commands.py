"""`medshift fit`, `validate`, `test` and `predict`, and the process that a study starts for each run."""

import logging
import os
import warnings
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from medshift.errors import InputError, some
from medshift.files import safe_name, write_text
from medshift.layout import RunFolder
from medshift.locks import WAIT
from medshift.training.cluster import working_in
from medshift.training.parser import RunParser, changed_settings
from medshift.training.run import Run
from medshift.yamlfiles import read_yaml, write_yaml

logger = logging.getLogger(__name__)
warnings.filterwarnings("ignore", ".*does not have many workers.*")
warnings.filterwarnings("ignore", ".*in eval mode at the start of training.*")  # a frozen backbone
warnings.filterwarnings("ignore", ".*will run with no optimizer.*")  # trees
warnings.filterwarnings("ignore", ".*smaller than the logging interval.*")


def complete_run(config: Path, test: bool) -> None:
    """Do whatever a study's run still lacks. Its cases.csv comes last, and marks it as done."""
    folder = RunFolder(config.parent)
    with working_in(folder, WAIT):  # another job may have this run, and may finish it
        folder.failure.unlink(missing_ok=True)
        if folder.cases("test" if test else "val").exists():
            return
        try:
            parsed = RunParser(["--config", str(config)])
            if folder.record.exists() and (changes := _changes(parsed, folder)):
                raise InputError(
                    f"{some(changes)} changed since the study was set up. Restore it, or use --redo."
                )
            with closing(Run(parsed, folder)) as run:
                run.fit()
                if not folder.cases("val").exists():
                    run.score("val", folder.best)
                if test:
                    run.score("test", folder.best)
        except Exception as error:
            with suppress(OSError):  # the cause may be a full disk
                write_text(folder.failure, f"{type(error).__name__}: {error}\n")
            raise


def lightning_command(command: str, args: list[str]) -> None:
    parsed = RunParser(args, prog=f"medshift {command}")
    configs, root = parsed.config.config, parsed.config.trainer.default_root_dir
    beside_config = RunFolder(Path(configs[0]).parent if configs else Path.cwd())
    home = RunFolder(Path(root).absolute()) if root else beside_config
    folder = _folder_for(parsed, home, command)
    trained = next((run for run in (folder, home, beside_config) if run.best.exists()), folder)
    checkpoint = parsed.config.ckpt_path or trained.best
    with working_in(folder, patience=2), closing(Run(parsed, folder)) as run:
        if command == "fit":
            if not (folder.config.exists() or parsed.config.trainer.fast_dev_run):
                _save_config(parsed, folder)
            run.fit()
        elif command == "predict":
            run.predict(checkpoint)
        else:
            run.score("test" if command == "test" else "val", checkpoint)
    logger.info(f"{' '.join([*run.marks, 'results']).capitalize()} are in {folder.path}")


def _changes(parsed: RunParser, folder: RunFolder) -> dict[str, tuple[Any, Any]]:
    return changed_settings(read_yaml(folder.record)["settings"], parsed.settings())


def _folder_for(parsed: RunParser, home: RunFolder, command: str) -> RunFolder:
    """`home`, or a folder in it named after the changes, so that other settings never overwrite results."""
    changes = _changes(parsed, home) if home.started else {}
    names = [f"{key}={new}" for key, (_, new) in changes.items()]
    if command != "fit" and home.best.exists() and not home.trained:
        names.append("unfinished")  # results in the folder itself would mark the run as done
    if checkpoint := parsed.config.ckpt_path:
        checkpoint = checkpoint.resolve()
        if command == "fit" and (changes or checkpoint != home.last.resolve()):
            raise InputError(
                "fit goes on from its own folder's last.ckpt, with the settings that made it"
                + (f", and {some(changes)} changed" if changes else "")
                + ". Leave --ckpt_path out."
            )
        if command != "fit" and checkpoint != home.best.resolve():
            names.append(f"ckpt_path={os.path.relpath(checkpoint, home.path.resolve())}")
    return RunFolder(home.path / "variants" / safe_name(",".join(names))) if names else home


def _save_config(parsed: RunParser, folder: RunFolder) -> None:
    """A config that works by itself in a folder that no study wrote."""
    config = parsed.resolved()
    config["trainer"]["default_root_dir"] = config["ckpt_path"] = None
    for name in ("manifest", "splits", "cache_dir"):
        if (path := getattr(parsed.datamodule, name)) is not None:
            config["data"]["init_args"][name] = str(Path(path).resolve())
    write_yaml(config, folder.config)
