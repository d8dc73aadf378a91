"""The robust recipe's parts: scaling by tissue, augmentation, Muon, and how masks are predicted."""

import copy
import math
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from monai.inferers import sliding_window_inference
from scipy import ndimage
from torch import nn

from medshift.datamodules import VolumeAugmentation
from medshift.errors import InputError
from medshift.imaging.grid import Grid
from medshift.imaging.intensity import scale_by_unit, tissue_median
from medshift.imaging.volumes import Source
from medshift.models.muon import Muon
from medshift.models.restoring import surest_parts
from tests.helpers import save_nifti
from tests.test_segmentation import GPU, QUIET, data_module, segmentation

DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]
OFF = {"flip": False} | dict.fromkeys(
    [
        "degrees",
        "zoom",
        "elastic",
        "slide",
        "transplant",
        "tumour_contrast",
        "tumour_texture",
        "gamma",
        "brightness",
        "bias",
        "noise",
    ],
    0,
)


@given(st.integers(0, 999), st.integers(2, 9))
def test_scaling_by_tissue_equals_numpy_and_clips_only_at_float16s_limit(seed, side):
    volume = np.random.default_rng(seed).normal(1, 1, (side, 4, 5)).astype(np.float32) ** 9
    assert tissue_median(volume) == pytest.approx(np.median(volume[volume > volume.mean()]))
    for unit in (np.float32(1e-3), np.float32(37)):
        expected = (volume / unit).clip(-65504, 65504).astype(np.float16)
        np.testing.assert_array_equal(scale_by_unit(volume, unit), expected)


def test_an_image_with_no_positive_tissue_is_refused():
    with pytest.raises(InputError, match=r"set data\.scaling to percentiles"):
        tissue_median(np.array([[[-1000, -1000, -80, -60]]], np.float32))


def test_shared_scaling_keeps_enhancement_and_follows_the_first_channels_file(download, tmp_path):
    folder = shutil.copytree(download, tmp_path / "copy")

    def medians(scaling):
        data = data_module(folder, tmp_path / "cache", scaling=scaling)
        data.fill_cache([0])
        return [
            tissue_median(channel) for channel in data.evaluation_set([0])[0]["inputs"].astype(np.float32)
        ]

    case = data_module(folder, tmp_path / "cache").cases.loc[0]
    scan = nibabel.load(case["pre_path"])
    voxels = scan.get_fdata()
    for column, gain in {"img_path": 3, "late_path": 2}.items():
        save_nifti(folder / case[column], gain * voxels, scan.affine)
    assert medians("tissue") == pytest.approx([1, 1, 1], rel=1e-2)
    assert medians("shared_tissue") == pytest.approx([1, 3, 2], rel=1e-2)
    save_nifti(folder / case["pre_path"], 4 * voxels, scan.affine)
    assert medians("shared_tissue") == pytest.approx([1, 0.75, 0.5], rel=1e-2)


def patches(device="cpu", shape=(20, 28, 6)):
    torch.manual_seed(0)
    inputs = torch.randn(2, 3, *shape, device=device)
    return inputs, (inputs[:, :1] > 0).byte()


def test_augmentation_that_is_switched_off_changes_nothing():
    inputs, target = patches()
    torch.testing.assert_close(VolumeAugmentation(**OFF)(inputs, target), (inputs, target), atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_a_rotation_equals_scipys_on_a_patch_that_is_not_square(monkeypatch, device):
    monkeypatch.setattr(torch, "rand", torch.ones)
    inputs, target = patches(device)
    moved = VolumeAugmentation(**OFF | {"degrees": 30})(inputs, target)
    rotated = [
        ndimage.rotate(part.float().cpu(), 30, (2, 3), reshape=False, order=1, mode="reflect")
        for part in (inputs, target)
    ]
    np.testing.assert_allclose(moved[0].cpu(), rotated[0], atol=1e-4)
    np.testing.assert_array_equal(moved[1].cpu(), rotated[1] > 0.5)


@given(st.integers(0, 999))
def test_the_mask_moves_with_the_image_and_the_batch_itself_is_left_alone(seed):
    _, target = patches()
    inputs, before = target.float().repeat(1, 3, 1, 1, 1), target.clone()
    torch.manual_seed(seed)
    images, masks = VolumeAugmentation(
        **OFF | {"flip": True, "degrees": 90, "zoom": 0.4, "elastic": 0.2, "slide": 0.5}
    )(inputs, target)
    assert torch.equal((images[:, 2:] > 0.5).byte(), masks) and not torch.equal(masks, before)
    VolumeAugmentation()(inputs, target)
    assert torch.equal(target, before) and torch.equal(inputs[:, :1], before.float())


def test_all_eight_mirror_images_are_drawn():
    torch.manual_seed(0)
    inputs = torch.arange(8.0).view(1, 1, 2, 2, 2).expand(100, -1, -1, -1, -1)
    images, _ = VolumeAugmentation(**OFF | {"flip": True})(inputs, inputs.byte())
    assert images[:, 0, 0, 0, 0].round().unique().tolist() == list(range(8))


@pytest.mark.parametrize("name", ["gamma", "brightness", "bias"])
@pytest.mark.parametrize("per_channel", [True, False])
def test_each_change_of_intensity_spans_its_range_and_can_keep_phases_together(name, per_channel):
    torch.manual_seed(0)
    inputs = torch.full((200, 2, 5, 5, 5), -math.e)
    images, _ = VolumeAugmentation(**OFF | {name: 0.2}, per_channel=per_channel)(inputs, inputs[:, :1])
    change = (-images).log().log() if name == "gamma" else (images / inputs).log()
    assert 0.19 < change.abs().max() <= 0.2001
    assert torch.allclose(images[:, 0], images[:, 1]) != per_channel


@pytest.mark.parametrize(
    ("name", "low", "high"), [("tumour_contrast", 0.74, 1.14), ("tumour_texture", 0.8, 1.2)]
)
def test_the_tumours_own_changes_span_their_range_and_stay_inside_it(name, low, high):
    target = patches(shape=(6, 6, 6))[1].repeat(750, 1, 1, 1, 1)
    images, _ = VolumeAugmentation(**OFF | {name: 0.2})(torch.ones(target.shape), target)
    assert (images[target == 0] - 1).abs().max() < 1e-5
    assert [images.min(), images.max()] == pytest.approx([low, high], abs=0.02)


def test_a_transplant_is_labelled_has_the_tumours_intensity_and_lands_anywhere_in_tissue():
    torch.manual_seed(0)
    inputs = torch.ones(300, 1, 8, 8, 8)
    inputs[:, :, 5:], inputs[:, :, :2, :2, :2] = 0, 3
    images, masks = VolumeAugmentation(**OFF | {"transplant": 1})(inputs, (inputs == 3).byte())
    torch.testing.assert_close(images, inputs.masked_fill(masks == 1, 3))
    assert masks[:, :, :2, :2, :2].all() and {9, 16} <= set(masks.flatten(1).sum(1).tolist())
    assert not masks[:, :, 5:].any() and masks[:, :, :5].any(0).float().mean() > 0.85


def test_only_training_batches_are_augmented_and_differently_in_each_epoch(download, tmp_path):
    class Recorded(VolumeAugmentation):
        def forward(self, inputs, target):
            seen.append((batch := super().forward(inputs, target))[0])
            return batch

    seen = []
    data = data_module(download, tmp_path, augmentation=Recorded(), crop="center", batch_size=99)
    trainer = Trainer(max_epochs=2, **QUIET)
    trainer.fit(model := segmentation(muon_lr=0.01), data)
    trainer.test(model, data, verbose=False)
    assert len(seen) == 2 and abs(seen[0].sum() - seen[1].sum()) > 1


def stepped(optimizers, weights, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for weight in weights:
            weight.grad = torch.randn(weight.shape, generator=generator).to(weight)
        for optimizer in optimizers:
            optimizer.step()
    return torch.cat([weight.detach().flatten() for weight in weights])


@pytest.mark.parametrize("device", DEVICES)
def test_muon_equals_pytorchs_on_wide_kernels_and_adamw_on_the_rest(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv3d(2, 16, 3), nn.Conv3d(16, 2, 3)).to(device)
    kernel, *rest = theirs = [weight.detach().clone() for weight in model.parameters()]
    theirs[0] = kernel = kernel.flatten(1)
    start = stepped([], theirs, [])
    peers = [torch.optim.Muon([kernel], 0.02, 0.3), torch.optim.AdamW(rest, 0.004, weight_decay=0.3)]
    ours = stepped([Muon(model, 0.02, 0.004, 0.3)], list(model.parameters()), range(5)) - start
    expected, wide = stepped(peers, theirs, range(5)) - start, kernel.numel()
    assert (ours - expected)[:wide].norm() < 0.03 * expected[:wide].norm()  # theirs is in bfloat16
    torch.testing.assert_close(ours[wide:], expected[wide:])


@pytest.mark.parametrize("rank", [0, 1])
def test_muon_takes_a_bounded_step_on_a_gradient_of_low_rank(rank):
    torch.manual_seed(0)
    layer = nn.Conv3d(64, 64, 3, bias=False).requires_grad_(False)
    layer.weight.zero_().grad = (torch.randn(64, rank) @ torch.randn(rank, 64 * 27)).view_as(layer.weight)
    Muon(layer, 1, 1, 0).step()
    assert 0.6 * rank <= layer.weight.norm() <= 1.3 * rank


def test_muon_goes_on_exactly_from_its_saved_state():
    model = nn.Conv3d(2, 16, 3)
    stepped([optimizer := Muon(model, 0.02, 0.004, 0.1)], list(model.parameters()), [0, 1])
    resumed = Muon(twin := copy.deepcopy(model), 0.02, 0.004, 0.1)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert torch.equal(
        stepped([optimizer], list(model.parameters()), [2]), stepped([resumed], list(twin.parameters()), [2])
    )


def test_the_last_epoch_is_validated_however_seldom_the_others_are(cli, configs, tmp_path):
    options = ["--trainer.max_epochs=3", "--trainer.check_val_every_n_epoch=2"]
    cli("fit", "--config", configs["segmentation"], "--trainer.default_root_dir", tmp_path, *options)
    assert pd.read_csv(tmp_path / "history.csv")["val/dice"].notna().tolist() == [False, True, True]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("lowered", "kept"), [(0, [2, 3, 4, 6]), (12, [3, 4])])
def test_the_surest_parts_are_kept_even_if_they_are_smaller_or_under_the_threshold(device, lowered, kept):
    margin = torch.full((9, 8, 7), -5.0, device=device)
    margin[0, :, 0], margin[([2, 3, 4, 6],) * 3] = 4, margin.new_tensor([1, 9, 6, 5.5])
    assert (surest_parts(margin - lowered) > 0).nonzero().tolist() == [[place] * 3 for place in kept]


def test_a_missing_sequence_becomes_an_exact_copy_of_its_stand_in():
    inputs, target = (part.repeat(200, 1, 1, 1, 1) for part in patches(shape=(3, 3, 2)))
    images, _ = VolumeAugmentation(stand_in=1)(inputs, target)
    copies = (images == images[:, 1:2]).flatten(2).all(2).float().mean(0)
    assert copies.tolist() == pytest.approx([1 / 8, 1, 1 / 8], abs=0.04)


def test_mirrored_and_blended_windows_equal_monais_on_mirrored_volumes():
    torch.manual_seed(0)
    network, volume, grid = (
        nn.Conv3d(1, 2, 5, padding=2),
        torch.randn(1, 1, 12, 16, 8),
        Grid((12, 16, 8), np.eye(4)),
    )
    model = segmentation(network, mirror=True, blend="gaussian")
    model.trainer = Trainer(accelerator="cpu", **QUIET)
    batch = {"inputs": volume, "window": torch.tensor([[8, 8, 8]]), "source": [Source(grid, grid, 0)]}
    with torch.no_grad():
        [mask] = model.predict_step(batch, 0)
        logits = sum(
            sliding_window_inference(volume.flip(axes), 8, 1, network, 0.5, "gaussian").flip(axes)
            for axes in ([], [2], [3, 4], [2, 3, 4])
        )
        model.surest_parts = True
        kept = surest_parts((logits[0, 1] - logits[0, 0]) / 4) > 0
        np.testing.assert_array_equal(model.predict_step(batch, 0)[0], kept)
    np.testing.assert_array_equal(mask, logits[0].argmax(0))
