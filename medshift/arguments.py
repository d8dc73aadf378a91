"""The commands and options of `medshift`."""

import argparse
from pathlib import Path
from typing import Any

LIGHTNING_COMMANDS = {
    "fit": "Train one run from a LightningCLI config",
    "validate": "Score a run's best checkpoint on its validation cases",
    "test": "Score a run's best checkpoint on its test cases",
    "predict": "Save a run's predictions for its test cases",
}
_DATASETS = "mama_mia, cbis_ddsm, cmmd, inbreast, tommy, mammography (any of those four), breakhis, ubc_ocean"


def _path(text: str) -> Path:
    # Some shells leave the ~ in `make lococv DATA=~/scans` as it is.
    return Path(text).expanduser()


def command_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="medshift", description="How much does a model lose at a hospital it has never seen?"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Any:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument

    def repeated(add: Any, flag: str, dest: str, summary: str, **options: Any) -> None:
        options.setdefault("metavar", flag[2:].upper())
        add(flag, dest=dest, action="append", default=[], help=f"{summary} (repeatable)", **options)

    run = command("run", "Run a whole study, then write its report. Running it again resumes")
    for add in (run, command("prepare", "Check a study's data and fill its cache, on a CPU")):
        add("experiment", help="a YAML file, or a shipped name such as lococv")
        add("--data", type=_path, metavar="PATH", help="a download or a manifest (default: a synthetic demo)")
        add("--output", type=_path, metavar="DIR", help="the study's folder (default: runs/EXPERIMENT)")
        add("--cache", type=_path, metavar="DIR", help="where preprocessed cases go (default: OUTPUT/cache)")
        add("--splits", type=_path, metavar="FILE", help="your own splits, in place of generated ones")
        repeated(add, "--set", "assignments", "change a setting of the experiment", metavar="KEY=VALUE")
        repeated(add, "--arm", "arms", "only this arm")
    repeated(run, "--fold", "folds", "only this fold")
    repeated(run, "--seed", "seeds", "only this seed", type=int)
    repeated(run, "--redo", "redo", "set this arm's runs aside, and train it anew", metavar="ARM")
    run("--jobs", type=int, default=1, metavar="N", help="runs at once, with a GPU each (default: 1)")
    run("--slurm", type=_path, metavar="FILE", help="submit the study to SLURM, with these options")
    run("--wandb", choices=["offline", "online", "off"], help="where wandb logs go (default: offline)")
    run("--no-test", dest="test", action="store_false", help="score and report validation cases only")
    run("--dry-run", action="store_true", help="list the runs, their sizes and the disk needed")

    add = command("report", "Write tables and figures from saved results. Several folders are compared")
    add("folders", type=_path, nargs="+", metavar="DIR")
    add("--output", type=_path, metavar="DIR", help="default: the study's folder, or one beside several")
    add("--no-test", dest="test", action="store_false", help="report validation cases only")

    command("status", "Show the state of each of a study's runs")("path", type=_path, metavar="DIR")

    add = command("dashboard", "Build an experiment's workspace in wandb. This goes online")
    add("experiment", nargs="?", default="lococv", help="a YAML file or a shipped name (default: lococv)")
    repeated(add, "--set", "assignments", "change a setting of the experiment", metavar="KEY=VALUE")
    add("--project", help="default: the experiment's wandb.project")
    add("--entity", help="default: the experiment's wandb.entity")
    add("--dry-run", action="store_true", help="list the panels, and stay offline")

    add = command("manifest", "List a download's cases as a manifest, without decoding pixels")
    add("dataset", help=_DATASETS)
    add("root", type=_path, help="the download's folder")
    add("--output", type=_path, required=True, metavar="FILE")
    add("--late-phase", type=int, metavar="N", help="the late phase's index (default: each case's last)")
    repeated(add, "--set", "assignments", "set one of the reader's options", metavar="OPTION=VALUE")

    add = command("check", "Open every file of a manifest and list all problems")
    add("path", type=_path, metavar="MANIFEST")
    add("--splits", type=_path, metavar="FILE", help="check a splits file too")

    add = command("split", "Write a protocol's splits for a manifest")
    add("path", type=_path, metavar="MANIFEST")
    add(
        "--protocol",
        required=True,
        metavar="NAME",
        help="lococv, shift, random, seen_unseen, kfold, or the leaky by_image and kfold_by_image",
    )
    add("--output", type=_path, required=True, metavar="FILE")
    add("--by", metavar="COLUMN", help="the column to hold out or stratify by (default: center_id)")
    add("--seed", type=int, metavar="N", help="default: 0")
    add(
        "--seeds",
        type=int,
        nargs="+",
        metavar="N",
        help="for shift (default: --experiment's, or 0 1 2)",
    )
    add("--experiment", metavar="NAME", help="take merge_centers and the protocol's options from this one")
    add("--cache", type=_path, metavar="DIR", help="a study's cache, which saves decoding the images again")
    repeated(add, "--set", "assignments", "set one of the protocol's options", metavar="OPTION=VALUE")

    add = command("phantom", "Write a synthetic download in a dataset's real layout")
    variants = "mama_mia_shifted, mama_mia_identical, cbis_ddsm_kaggle, mammography_xor, ubc_ocean_tiles"
    add("dataset", help=f"{_DATASETS}; or {variants}")
    add("folder", type=_path, metavar="DIR")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")

    for name, summary in LIGHTNING_COMMANDS.items():
        command(name, summary)

    # What `run` starts for each run, and a scheduler after them. With no help, they are not listed.
    commands.add_parser("fork-runs").add_argument("modules", nargs="*")
    add = commands.add_parser("complete-run").add_argument
    add("config", type=_path)
    add("--no-test", dest="test", action="store_false")
    add("--while-input-is-open", action="store_true")
    add = commands.add_parser("finish-study").add_argument
    add("path", type=_path)
    add("--no-test", dest="test", action="store_false")
    return parser
