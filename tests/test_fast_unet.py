"""The quick route through a U-Net against MONAI's own, in float64."""

import copy

import pytest
import torch
from monai.networks.nets import UNet

from medshift.networks import fast_unet, fused_norm

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


def unet(channels=2, classes=2, **options):
    torch.manual_seed(0)
    network = UNet(3, channels, classes, (4, 6, 8), **{"strides": (2, 2), "num_res_units": 2} | options)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # slopes of either size, and biases that matter
    return network


def outputs_and_gradients(network, call, inputs):
    logits = call(inputs)
    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1)).to(inputs.device)
    gradients = torch.autograd.grad(
        (logits * direction).mean(), [*[inputs] * inputs.requires_grad, *network.parameters()]
    )
    return logits.double(), torch.cat([gradient.flatten() for gradient in gradients]).double()


def error(ours, exact):
    return float(((ours - exact).norm() / exact.norm()).detach())


@pytest.mark.parametrize(
    ("shape", "classes", "options"),
    [
        ((1, 1, 8, 12, 16), 2, {}),
        ((6, 3, 16, 8, 4), 3, {"num_res_units": 1, "bias": False}),
        ((1, 2, 160, 160, 4), 2, {"strides": (2, 1), "num_res_units": 3}),
    ],
)
def test_outputs_and_gradients_equal_monai(shape, classes, options, device, monkeypatch):
    network = unet(shape[1], classes, **options).to(device)
    inputs = torch.rand(shape).to(device).requires_grad_(device == "cpu")
    exact = copy.deepcopy(network).double()
    expected = outputs_and_gradients(exact, exact, inputs.double())
    assert fast_unet._is_covered(network, inputs)
    monkeypatch.setattr(UNet, "forward", None)  # so that falling back fails
    found = outputs_and_gradients(network, lambda x: fast_unet.forward(network, x), inputs)
    assert error(found[0], expected[0]) < 1e-5 and error(found[1], expected[1]) < 1e-4
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            given = inputs.clone()
            assert error(fast_unet.forward(network, given), expected[0]) < 1e-5 and given.equal(inputs)


def test_bfloat16_is_no_further_from_exact_than_monai_is(device):
    network, inputs = unet().to(device), torch.rand(2, 2, 16, 16, 16).to(device)
    exact = outputs_and_gradients(network, network, inputs)
    theirs, ours = (
        outputs_and_gradients(network, torch.autocast(device, torch.bfloat16)(call), inputs)
        for call in (network.forward, lambda x: fast_unet.forward(network, x))
    )
    assert all(
        1e-4 < error(ours[part], exact[part]) < 1.5 * error(theirs[part], exact[part]) for part in (0, 1)
    )


def test_training_follows_monai_through_accumulation_freezing_and_moves(device):
    def train(network, call):
        optimizer, seen = torch.optim.SGD(network.parameters(), 0.05), []
        for step in range(5):
            torch.manual_seed(step)
            first, second, third = torch.rand(3, 1, 2, 8, 8, 12 if step == 4 else 8).to(device)
            optimizer.zero_grad()
            (call(network, first).square().mean() + call(network, second).mean()).backward()
            call(network, third).square().mean().backward()
            optimizer.step()
            with torch.inference_mode():
                seen.append(call(network, first))
            network.model[0].requires_grad_(step != 1)
            if step == 2:
                network.cpu().to(device)
        return torch.cat([tensor.flatten() for tensor in seen])

    expected = train(unet().to(device), lambda network, inputs: network(inputs))
    assert error(train(unet().to(device), fast_unet.forward), expected) < 1e-3


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@GPU
def test_a_gpu_sees_new_weights_under_mixed_precision(precision):
    network, inputs = unet().cuda(), torch.rand(1, 2, 16, 16, 16).cuda()
    for _ in range(2):
        with torch.autocast("cuda", precision):
            assert error(fast_unet.forward(network, inputs).float(), network(inputs).float()) < 0.05
        for weight in network.parameters():
            weight.data += 0.3 * torch.randn_like(weight)


@pytest.mark.parametrize(("groups", "padded"), [(4, False), (2, True)])
def test_the_norm_for_gpus_equals_group_norm(groups, padded):
    x = torch.randn(1, 4, 3, 5, 6, generator=torch.Generator().manual_seed(0)) + 2
    inside, outside = x[:, :, int(padded) :], [(slice(None), slice(None), 0)] * padded
    found = fused_norm._normalised(x, groups, 1e-5, inside.numel() // groups, outside)
    torch.testing.assert_close(found[:, :, int(padded) :], torch.nn.functional.group_norm(inside, groups))
    assert not found[:, :, : int(padded)].any()


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "batch"},
        {"norm": ("instance", {"affine": True})},
        {"act": "relu"},
        {"act": None},
        {"dropout": 0.5},
        {"adn_ordering": "AN"},
        {"num_res_units": 0},
        {"strides": (1, 2)},
        {"strides": ((2, 2, 1), 2)},
        {"kernel_size": 5},
    ],
)
def test_other_unets_give_their_own_answer(options):
    network, inputs = unet(**options), torch.rand(1, 2, 8, 8, 8)
    torch.manual_seed(0)
    expected = network(inputs)
    torch.manual_seed(0)
    assert fast_unet.forward(network, inputs).equal(expected)


@pytest.mark.parametrize(
    "edit",
    [
        lambda net: net.model.append(torch.nn.Conv3d(2, 2, 1)),
        lambda net: net.model[2][0].append(torch.nn.Conv3d(2, 2, 1)),
        lambda net: net.model[2][1].conv.append(torch.nn.Conv3d(2, 2, 1)),
        lambda net: net.model[2][1].conv[0].append(torch.nn.Conv3d(2, 2, 1)),
        lambda net: setattr(net.model[2][1], "residual", torch.nn.Conv3d(2, 2, 1)),
        lambda net: setattr(net.model[2][1].conv[0], "conv", torch.nn.Conv3d(2, 2, 3, padding=2, dilation=2)),
        lambda net: setattr(net.model[0].conv[1], "conv", torch.nn.Conv3d(4, 4, 3, 1, 2, 2, groups=2)),
        lambda net: setattr(net.model[0].conv[1], "conv", torch.nn.Conv3d(4, 4, 3, padding="same")),
        lambda net: setattr(net.model[0].conv[1].conv, "padding_mode", "replicate"),
        lambda net: setattr(net.model[0].conv[1].adn, "N", torch.nn.Identity()),
        lambda net: setattr(net.model[0].residual, "bias", None),
        lambda net: setattr(net, "forward", lambda inputs: -net.model(inputs)),
    ],
)
@torch.no_grad()
def test_an_edited_unet_gives_its_own_answer(edit):
    network, inputs = unet(), torch.rand(1, 2, 8, 8, 8)
    edit(network)
    assert error(fast_unet.forward(network, inputs), network(inputs)) < 1e-5


def test_a_patch_that_shrinks_to_one_voxel_is_refused_as_monai_refuses_it():
    for call in (unet(), lambda inputs: fast_unet.forward(unet(), inputs)):
        with pytest.raises(ValueError, match="more than"):
            call(torch.rand(1, 2, 4, 4, 4))


def test_a_hook_still_takes_effect():
    network = unet()
    network.model[2].register_forward_hook(lambda layer, given, output: 0 * output)
    assert not fast_unet.forward(network, torch.rand(1, 2, 8, 8, 8)).any()
