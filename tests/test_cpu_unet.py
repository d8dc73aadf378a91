"""The CPU's route through a U-Net against MONAI's own, in float64."""

import copy

import pytest
import torch
from monai.networks.nets import UNet

from medshift.networks import cpu_unet


def unet(channels=2, classes=2, **options):
    torch.manual_seed(0)
    network = UNet(3, channels, classes, (4, 6, 8), **{"strides": (2, 2), "num_res_units": 2} | options)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # slopes of either size, and biases that matter
    return network


def outputs_and_gradients(network, call, inputs):
    logits = call(inputs)
    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad((logits * direction).mean(), [inputs, *network.parameters()])
    return logits.double(), torch.cat([gradient.flatten() for gradient in gradients]).double()


def error(ours, exact):
    return float(((ours - exact).norm() / exact.norm()).detach())


@pytest.mark.parametrize(
    ("shape", "classes", "options"),
    [
        ((1, 1, 8, 12, 16), 2, {}),
        ((3, 3, 16, 8, 4), 3, {"num_res_units": 1, "bias": False}),
        ((1, 2, 160, 160, 4), 2, {"strides": (2, 1), "num_res_units": 3}),
    ],
)
def test_outputs_and_gradients_equal_monai(shape, classes, options):
    network, inputs = unet(shape[1], classes, **options), torch.rand(shape, requires_grad=True)
    exact = copy.deepcopy(network).double()
    expected = outputs_and_gradients(exact, exact, inputs.double())
    network.forward = None  # so that falling back fails
    found = outputs_and_gradients(network, lambda x: cpu_unet.forward(network, x), inputs)
    assert error(found[0], expected[0]) < 1e-5 and error(found[1], expected[1]) < 1e-4
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            given = inputs.clone()
            assert error(cpu_unet.forward(network, given), expected[0]) < 1e-5 and given.equal(inputs)


def test_bfloat16_is_no_further_from_exact_than_monai_is():
    network, inputs = unet(), torch.rand(2, 2, 16, 16, 16, requires_grad=True)
    exact = outputs_and_gradients(network, network, inputs)
    theirs, ours = (
        outputs_and_gradients(network, torch.autocast("cpu", torch.bfloat16)(call), inputs)
        for call in (network.forward, lambda x: cpu_unet.forward(network, x))
    )
    assert all(
        1e-4 < error(ours[part], exact[part]) < 1.5 * error(theirs[part], exact[part]) for part in (0, 1)
    )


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
    assert cpu_unet.forward(network, inputs).equal(expected)


def test_a_hook_still_takes_effect():
    network = unet()
    network.model[2].register_forward_hook(lambda layer, given, output: 0 * output)
    assert not cpu_unet.forward(network, torch.rand(1, 2, 8, 8, 8)).any()
