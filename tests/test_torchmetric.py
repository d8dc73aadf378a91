import numpy as np
import pandas as pd
import pytest
import torch

from medshift.metrics import segmentation_measures
from medshift.metrics.torchmetric import CaseMetrics, SegmentationMetrics
from tests.helpers import blobs

CASES = pd.DataFrame({"case_id": list("abcd"), "center_id": list("XXYY"), "fold": list("1121")})


def test_cases_count_once_and_group_by_center_and_fold():
    metric = CaseMetrics(["dice", "precision"], CASES)
    for index, dice in [(3, 0.8), (0, 0.1), (1, 0.3), (2, 0.6), (0, 0.1)]:
        metric.update(index, {"dice": dice, "precision": np.nan})
    expected = {"dice": 0.45, "dice/X": 0.2, "dice/Y": 0.7, "dice/fold/1": 0.4, "dice/fold/2": 0.6}
    assert {name: value.item() for name, value in metric.compute().items()} == pytest.approx(expected)
    assert metric.table()["dice"].tolist() == [0.1, 0.3, 0.6, 0.8]
    assert metric.summary().query("metric == 'dice' and fold == center_id == 'ALL'")["n"].item() == 4
    metric.reset()
    assert metric.table().empty


def test_the_segmentation_metric_holds_every_measure_and_needs_no_table():
    prediction, reference = blobs((9, 9, 9), 0), blobs((9, 9, 9), 1)
    metric = SegmentationMetrics()
    metric.update(torch.tensor(7), torch.from_numpy(prediction), reference, (1, 2, 3))
    computed = {name: value.item() for name, value in metric.compute().items()}
    assert computed == pytest.approx(segmentation_measures(prediction, reference, (1, 2, 3)))


def score_on_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
    metric = CaseMetrics(["dice"], CASES)
    for index in [[0, 1], [2, 0], []][rank]:
        metric.update(index, {"dice": (index + 1) / 10})
    assert metric.compute()["dice"].item() == pytest.approx(0.2)
    metric.table().to_json(folder / f"{rank}.json")
    torch.distributed.destroy_process_group()


def test_rows_gather_across_ranks_with_one_empty_and_one_repeating(tmp_path):
    torch.multiprocessing.spawn(score_on_rank, (tmp_path,), nprocs=3)
    for rank in range(3):
        assert pd.read_json(tmp_path / f"{rank}.json")["case_id"].tolist() == ["a", "b", "c"]
