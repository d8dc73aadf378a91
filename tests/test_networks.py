import copy
import math

import huggingface_hub
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from jsonargparse import ArgumentParser
from safetensors.torch import save_file
from torch.nn import functional

from medshift.errors import InputError
from medshift.networks import Backbone, MammoDG, MultiView, SingleView, TopoCNN
from medshift.networks.bags import DualStreamHead, contrastive_losses, mix_styles, tile
from medshift.networks.crossview import CrossViewEnhancement, StyleGate
from medshift.networks.stages import find_stages

SIZE = (64, 96)
TINY = "test_resnet.r160_in1k"
SWITCHES = ["cross_view", "instance_norm", "column_attention", "multi_instance", "transformer", "view_losses"]


@pytest.fixture(autouse=True)
def seeded_and_offline(monkeypatch, tmp_path):
    torch.manual_seed(0)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def mammography(network, **settings):
    return network(2, 2, **{"backbone": TINY, "weights": "random", "input_size": SIZE, **settings})


def histology(vector_length=10, **settings):
    return TopoCNN(3, 5, vector_length, TINY, "random", **{"input_size": SIZE, **settings})


def losses_of(network, inputs, target):
    if hasattr(network, "losses"):
        return network.losses(inputs, target)
    return functional.cross_entropy(network(inputs), target, reduction="none")


def assert_every_parameter_has_a_gradient(network):
    for name, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


def timm_features(model, images):
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return model.eval().forward_features((images - mean) / std)


@pytest.mark.parametrize(
    ("name", "shape", "has_stages"),
    [
        ("resnet10t", (512, 2, 3), True),
        ("vgg11", (512, 2, 3), True),
        ("densenet121", (1024, 2, 3), True),
        ("test_efficientnet", (256, 2, 3), True),
        ("mobilenetv3_small_050", (288, 2, 3), True),
        ("test_convnext", (64, 2, 3), True),
        ("test_vit", (64, 4, 6), False),
        ("swin_tiny_patch4_window7_224", (768, 2, 3), False),
    ],
)
def test_each_family_gives_a_map_that_uses_every_parameter(name, shape, has_stages):
    backbone = Backbone(name, "random", SIZE)
    images = torch.rand(2, 1, *SIZE)
    if has_stages:
        stages = find_stages(backbone)
    else:
        with pytest.raises(InputError, match="cross_view to false"):
            find_stages(backbone)
    features = backbone.eval()(images)
    assert features.shape[1:] == backbone.shape == shape
    features.square().mean().backward()
    assert_every_parameter_has_a_gradient(backbone)
    assert sum(value.numel() for value in backbone.state_dict().values()) < 30e6
    if has_stages:
        staged = backbone.normalise(images)
        for stage in stages:
            staged = stage.run(backbone, staged)
            assert staged.shape[1] == stage.width
        assert torch.equal(staged, features)


def test_only_a_narrow_strided_shortcut_forgoes_channels_last():
    assert Backbone(TINY, "random", SIZE).layout == torch.channels_last
    assert Backbone("mobileone_s0", "random", SIZE).layout == torch.contiguous_format


def test_a_resnets_stages_are_its_layers():
    stages = find_stages(Backbone(TINY, "random", SIZE))
    assert [stage.layers[-1] for stage in stages] == ["layer1.0", "layer2.0", "layer3.0", "layer4.0"]


@pytest.mark.parametrize(("suffix", "classes"), [(".safetensors", 1000), (".pth", 7), (".pth", 0)])
def test_a_local_file_gives_timms_features_whatever_its_classifier(tmp_path, suffix, classes):
    model = timm.create_model(TINY, num_classes=classes)
    path = tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".pth" else save_file)(model.state_dict(), path)
    grey = torch.rand(2, 1, *SIZE)
    ours = Backbone(TINY, str(path), SIZE).eval()(grey)
    torch.testing.assert_close(ours, timm_features(model, grey.repeat(1, 3, 1, 1)), atol=1e-5, rtol=1e-4)


def test_vgg_loads_its_convolutions_and_no_other_vggs(tmp_path):
    model = timm.create_model("vgg11", mlp_ratio=2 / 4096, num_classes=2)
    path = tmp_path / "vgg.safetensors"
    save_file(model.state_dict(), path)
    assert torch.equal(Backbone("vgg11", str(path), SIZE).model.features[0].weight, model.features[0].weight)
    with pytest.raises(InputError, match="do not fit"):
        Backbone("vgg11_bn", str(path), SIZE)


def test_tokens_return_to_their_places_and_weights_follow_the_input_size(tmp_path):
    model = timm.create_model("test_vit", img_size=SIZE)
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    images = torch.rand(1, 3, *SIZE)
    ours = Backbone("test_vit", str(tmp_path / "vit.safetensors"), SIZE).eval()(images)
    torch.testing.assert_close(ours[0, :, 2, 5], timm_features(model, images)[0, 1 + 2 * 6 + 5])
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "square.safetensors")
    assert Backbone("test_vit", str(tmp_path / "square.safetensors"), SIZE).shape == (64, 4, 6)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: {key: value for key, value in state.items() if not key.startswith("layer4")},
        lambda state: {**state, "layer5.weight": torch.zeros(1)},
        lambda state: {**state, "bn1.weight": torch.zeros(1)},
        lambda state: {"fc.weight": state["fc.weight"]},
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, spoil):
    torch.save(spoil(timm.create_model(TINY).state_dict()), tmp_path / "other.pth")
    with pytest.raises(InputError, match=r"other\.pth do not fit"):
        Backbone(TINY, str(tmp_path / "other.pth"), SIZE)


def test_what_cannot_be_built_is_named(tmp_path):
    (tmp_path / "cut.pth").write_text("not weights")
    torch.save(torch.zeros(3), tmp_path / "tensor.pth")
    for name, weights, size, message in [
        (TINY, "imagenet", SIZE, r"local \.safetensors or \.pth file. `weights: random`"),
        (TINY, "ImageNet", SIZE, "ImageNet does not exist"),
        (TINY, str(tmp_path / "cut.pth"), SIZE, r"cut\.pth cannot be read"),
        (TINY, str(tmp_path / "tensor.pth"), SIZE, r"tensor\.pth cannot be read"),
        ("resnet19", "random", SIZE, "no model named 'resnet19'"),
        ("resnet18.unknown", "random", SIZE, "no model named"),
        ("pit_ti_224", "random", SIZE, "no single feature map"),
        ("test_vit", "random", (8, 8), "cannot take images of 8x8"),
    ]:
        with pytest.raises(InputError, match=message):
            Backbone(name, weights, size)


def test_cached_weights_load_without_asking_the_hub(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / f"models--timm--{TINY}", "0" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    model = timm.create_model(TINY)
    save_file(model.state_dict(), repository / "snapshots" / commit / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("asked the hub"))
    loaded = Backbone(TINY, "imagenet", SIZE).model.state_dict()
    assert all(torch.equal(value, model.state_dict()[key]) for key, value in loaded.items())


def test_single_view_averages_probabilities_and_trains_on_each_image():
    network = mammography(SingleView).eval()
    inputs, target = torch.rand(3, 2, *SIZE), torch.tensor([0, 1, 1])
    inputs[:, 1] *= 0.1
    for scale in (30, 1e4):  # the second saturates the softmax
        network.head.weight.data *= scale
        logits = [network.head(network.backbone(view).mean((2, 3))) for view in inputs.split(1, dim=1)]
        mean = sum(each.double().softmax(1) for each in logits) / 2
        assert network(inputs).isfinite().all()
        torch.testing.assert_close(network(inputs).exp(), mean.float())
        own = sum(functional.cross_entropy(each, target, reduction="none") for each in logits) / 2
        torch.testing.assert_close(network.losses(inputs, target), own, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [SingleView, MultiView, MammoDG])
def test_half_precision_one_class_and_lone_cases(kind):
    network, inputs = mammography(kind), torch.rand(3, 2, *SIZE)
    for dtype, target in [
        (torch.bfloat16, [0, 1, 1]),
        (torch.bfloat16, [1, 1, 1]),
        (torch.float16, [0, 0, 0]),
    ]:
        network.zero_grad()
        with torch.autocast("cpu", dtype):
            losses = losses_of(network.train(), inputs, torch.tensor(target))
            with torch.no_grad():
                assert network.eval()(inputs[:1]).dtype == torch.float32
        assert losses.shape == (3,) and losses.dtype == torch.float32
        losses.mean().backward()
        assert_every_parameter_has_a_gradient(network)
    torch.testing.assert_close(network(inputs)[1:2], network(inputs[1:2]), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("kind", "learns"), [(SingleView, False), (MultiView, True), (MammoDG, True)])
def test_only_fused_views_learn_an_exclusive_or(kind, learns):
    marks = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(2, 1)
    target = marks[:, 0] ^ marks[:, 1]
    inputs = torch.full((8, 2, 32, 32), 0.2)
    inputs[:, :, 8:24, 8:24] += 0.6 * marks[..., None, None]
    network = mammography(kind, input_size=(32, 32))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for _ in range(25):
        optimizer.zero_grad()
        losses_of(network, inputs, target).mean().backward()
        optimizer.step()
    assert bool(functional.cross_entropy(network(inputs), target) < 0.5) == learns


@pytest.mark.parametrize("off", [*([switch] for switch in SWITCHES), SWITCHES])
def test_each_ablation_takes_something_away_and_leaves_nothing_unused(off):
    full, ablated = mammography(MammoDG), mammography(MammoDG, **dict.fromkeys(off, False))
    inputs, target = torch.rand(2, 2, *SIZE), torch.tensor([0, 1])
    losses = ablated.losses(inputs, target)
    losses.mean().backward()
    assert_every_parameter_has_a_gradient(ablated)
    if off == ["view_losses"]:
        full.load_state_dict(ablated.state_dict())
        assert (full.losses(inputs, target) > losses + 0.5).all()
    else:
        assert len(list(ablated.parameters())) < len(list(full.parameters()))


@pytest.mark.parametrize(("target", "contrasts"), [([0, 0], False), ([1, 1], False), ([0, 1], True)])
def test_the_contrastive_term_needs_both_classes(target, contrasts):
    network = mammography(MammoDG, view_losses=False)
    inputs, target = torch.rand(2, 2, *SIZE), torch.tensor(target)
    plain = functional.cross_entropy(network(inputs), target, reduction="none")
    assert torch.equal(network.losses(inputs, target), plain) != contrasts


def test_a_transformer_backbone_works_without_enhancement():
    assert mammography(MammoDG, backbone="test_vit", cross_view=False)(torch.rand(1, 2, *SIZE)).shape == (
        1,
        2,
    )


def test_added_parts_start_near_the_identity():
    network, inputs = mammography(MammoDG), torch.rand(4, 2, *SIZE)
    enhanced, plain = network.feature_maps(inputs)[1], network.streams[1](inputs[:, 1:])
    assert 0 < (enhanced - plain).norm() / plain.norm() < 0.1
    tokens = torch.randn(2, 5, 256)
    assert torch.equal(network.transformer(tokens), tokens)


def test_the_style_gate_equals_its_formula():
    gate, features = StyleGate(8, 2), torch.randn(3, 8, 5, 7) * 3 + 1
    torch.nn.init.normal_(gate.excite.weight)
    torch.nn.init.zeros_(gate.excite.bias)
    normalised = functional.instance_norm(features)
    removed = features - normalised
    share = gate.excite(gate.squeeze(removed.mean((2, 3))).relu()).sigmoid()
    torch.testing.assert_close(gate(features), normalised + share[..., None, None] * removed)


def test_a_lesion_boosts_its_column_in_the_other_view():
    enhance = CrossViewEnhancement(1, instance_norm=False, column_attention=True, reduction=1)
    for column in enhance.columns:
        torch.nn.init.dirac_(column.attend.weight)
        torch.nn.init.constant_(column.attend.bias, -30)
    cc, mlo = torch.ones(2, 1, 1, 4, 6)
    cc[0, 0, 1, 4] = 60
    expected = torch.ones_like(mlo)
    expected[..., 4] = 2
    torch.testing.assert_close(enhance(cc, mlo), (cc, expected))


def test_tiles_are_block_means_and_the_top_one_is_the_most_malignant():
    features = torch.randn(2, 3, 8, 2)
    bags = tile(features, 4)
    assert bags.shape == (2, 8, 3)
    torch.testing.assert_close(bags[:, 3], features[:, :, 2:4, 1].mean(2))
    head = DualStreamHead(3)
    assert torch.equal(
        head.top_tile(bags)[..., 0].argmax(1), head.classify_tile(bags).softmax(2)[..., 1].argmax(1)
    )


def test_mixing_styles_changes_a_bags_statistics_and_keeps_its_pattern():
    bags = torch.randn(6, 16, 4) + torch.arange(6.0)[:, None, None]
    mixed = mix_styles(bags, 1.0)
    assert not torch.allclose(mixed.mean(1), bags.mean(1), atol=0.1)
    patterns = [functional.instance_norm(each.transpose(1, 2)) for each in (mixed, bags)]
    torch.testing.assert_close(*patterns, atol=1e-3, rtol=0)


@given(st.lists(st.integers(0, 1), min_size=1, max_size=6), st.floats(0.05, 2), st.integers(0, 99))
def test_the_contrastive_term_equals_infonce_written_out(labels, temperature, seed):
    tops, copies = torch.randn(2, len(labels), 5, generator=torch.Generator().manual_seed(seed))

    def affinity(first, second):
        return math.exp(torch.cosine_similarity(first, second, dim=0).item() / temperature)

    benign = [top for top, label in zip(tops, labels, strict=True) if label == 0]
    expected = [
        math.log1p(sum(affinity(top, other) for other in benign) / affinity(top, mixed))
        for top, mixed, label in zip(tops, copies, labels, strict=True)
        if label == 1
    ]
    mean = contrastive_losses(tops, copies, torch.tensor(labels), temperature).mean().item()
    assert mean == pytest.approx(sum(expected) / max(len(expected), 1), abs=1e-4)


def test_a_frozen_backbone_never_changes_and_its_features_stand_in_for_images():
    network, images, vectors = histology().train(), torch.rand(2, 3, *SIZE), torch.randn(2, 10)
    before = copy.deepcopy(network.backbone.state_dict())
    network(images, vectors).sum().backward()
    assert all(torch.equal(value, before[key]) for key, value in network.backbone.state_dict().items())
    for name, parameter in network.named_parameters():
        assert (parameter.grad is None) == name.startswith("backbone."), name
    features, logits = network.frozen_stage(images), network.eval()(images, vectors)
    assert torch.equal(network(None, vectors, features), logits)
    torch.testing.assert_close(network(None, vectors, features.half()), logits, atol=1e-3, rtol=0)
    assert not torch.equal(network(images, -vectors), logits)
    with pytest.raises(InputError, match="vector of 10 values"):
        network(images)


@pytest.mark.parametrize("size", [(32, 32), (96, 160)])
def test_the_cnn_alone_fine_tunes(size):
    network = histology(0, frozen=False, input_size=size).train()
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(torch.rand(2, 3, *size))
    assert logits.shape == (2, 5) and network.frozen_stage is None and network.backbone.training
    logits.sum().backward()
    assert_every_parameter_has_a_gradient(network)


def test_invalid_settings_are_listed_together():
    with pytest.raises(InputError, match=r"(?s)in_channels must be 2.*multi_instance.*temperature.*heads"):
        MammoDG(3, 4, temperature=0, heads=5)
    with pytest.raises(InputError, match=r"(?s)vector_length.*head_widths.*dropout"):
        histology(-1, head_widths=(), dropout=1)


@pytest.mark.parametrize("kind", [SingleView, MultiView, MammoDG, TopoCNN])
def test_yaml_builds_each_network(kind):
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--network", type=torch.nn.Module)
    arguments = f"out_channels: 2, backbone: {TINY}, weights: random, input_size: [64, 96], in_channels: "
    arguments += "3, vector_length: 4, head_widths: [8]" if kind is TopoCNN else "2"
    text = f"network: {{class_path: medshift.networks.{kind.__name__}, init_args: {{{arguments}}}}}"
    assert isinstance(parser.instantiate(parser.parse_string(text)).network, kind)
