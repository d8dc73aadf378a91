"""The `seed` column of a splits table, which gives a row to one training seed, or if blank to all."""

import pandas as pd


def for_seed(splits: pd.DataFrame, seed: str) -> pd.DataFrame:
    return splits[splits["seed"].isin(["", seed])] if "seed" in splits else splits


def seeds_in(splits: pd.DataFrame) -> list[str]:
    """The seeds that rows name, in order, or one blank if none does."""
    return sorted(set(splits.get("seed", [])) - {""}, key=int) or [""]
