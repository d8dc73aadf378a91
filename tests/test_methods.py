"""Generalisation methods: their papers' formulas worked by hand, and each of them on each task."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer

from medshift.errors import InputError
from medshift.methods import Coral, GroupDRO, Method, MixStyle
from medshift.methods.base import Features
from medshift.models import Classification
from medshift.networks import SingleView
from medshift.training.parser import RunParser, changed_settings
from tests.test_segmentation import GPU, QUIET, data_module, segmentation

T = torch.tensor


def test_mixstyle_gives_the_worked_example(monkeypatch):
    monkeypatch.setattr(torch.distributions.Beta, "sample", lambda _, shape: torch.full(shape, 0.25))
    # Means 2 and 10 and spreads 1 and 5 become means 4 and 8 and spreads 2 and 4.
    maps = T([[1.0, 3.0], [15.0, 5.0]]).view(2, 1, 1, 2).requires_grad_()
    mixed = MixStyle(["any"], probability=1).transform(Features(maps, T([0, 1])))
    assert mixed.flatten().tolist() == pytest.approx([2, 6, 12, 4], abs=1e-4)
    mixed.sum().backward()
    assert maps.grad.flatten().tolist() == pytest.approx([2, 2, 0.8, 0.8], abs=1e-4)  # styles are constants


def test_mixstyle_mixes_across_centers_as_often_as_asked_and_never_in_eval():
    torch.manual_seed(0)
    domains = T([0, 0, 0, 4])
    features = Features(T([-1.0, 1.0]).expand(4, 1, 1, 1, 2) + domains.view(4, 1, 1, 1, 1), domains)
    method = MixStyle(["any"], probability=0.3, alpha=1000)
    means = torch.stack([method.transform(features).flatten(1).mean(1) for _ in range(400)])
    mixed = (means != domains).any(1)
    assert 0.24 < mixed.float().mean() < 0.36 and (means[mixed] - 2).abs().max() < 0.3
    assert all(method.eval().transform(features) is features.values for _ in range(20))


def test_coral_gives_the_worked_example():
    # The covariances are [[2, 2], [2, 2]] and [[8, 0], [0, 0]]: (36 + 4 + 4 + 4) / (4 * 2^2) = 3.
    domains = T([0, 3, 0, 3])
    features = [Features(T([[0.0, 0], [1, 7], [2, 2], [5, 7]]), domains)]
    assert Coral(["any"], weight=0.5).loss(T([1.0, 2, 3, 6]), domains, features).item() == 3 + 0.5 * 3


@given(st.integers(0, 99), st.integers(2, 4), st.integers(1, 5))
def test_coral_takes_each_position_as_an_observation_and_averages_over_pairs(seed, centers, width):
    maps, domains = np.random.default_rng(seed).normal(size=(6, width, 3, 2)), np.arange(6) % centers
    own = [np.cov(np.moveaxis(maps[domains == c], 1, -1).reshape(-1, width).T) for c in range(centers)]
    pairs = [np.sum((own[a] - own[b]) ** 2) / (4 * width**2) for a in range(centers) for b in range(a)]
    loss = Coral(["any"]).loss(torch.zeros(6), T(domains), [Features(T(maps), T(domains))] * 2)
    assert loss.item() == pytest.approx(2 * np.mean(pairs))


def test_group_dro_gives_the_worked_example_and_goes_on_from_its_saved_weights():
    method, losses = GroupDRO(step_size=math.log(2)), T([0.0, 3, 2], requires_grad=True)
    # Mean losses of 1 and 3 give weights of 2:8. Center 1 is the held-out one, and takes none.
    loss = method.loss(losses, T([0, 2, 0]), [])
    loss.backward()
    assert loss.item() == pytest.approx(2.6) and losses.grad.tolist() == pytest.approx([0.1, 0.8, 0.1])
    method.eval().loss(T([9.0]), T([0]), [])
    (resumed := GroupDRO(math.log(2))).load_state_dict(method.state_dict())
    assert resumed.loss(T([4.0]), T([0]), []).item() == pytest.approx(4 * 32 / 40)


def test_group_dro_on_two_ranks_has_the_gradient_of_their_joint_batch(monkeypatch):
    losses, domains = T([0.5, 3, 2, 1], requires_grad=True), T([0, 1, 2, 0])
    (whole,) = torch.autograd.grad(GroupDRO(0.7).loss(losses, domains, []), losses)
    joined = {torch.float32: losses.detach(), torch.int64: domains}
    monkeypatch.setattr("medshift.methods.group_dro._from_every_rank", lambda own: joined[own.dtype])
    ranks = [GroupDRO(0.7).loss(losses[own], domains[own], []) for own in (slice(2), slice(2, 4))]
    torch.testing.assert_close(torch.autograd.grad(sum(ranks) / 2, losses)[0], whole)


class Watching(Method):
    def loss(self, losses, domains, features):
        self.seen = losses, features
        return losses.mean()


def test_a_method_sees_each_views_center_and_values_that_no_later_layer_has_changed():
    network = SingleView(2, 2, "resnet10t", "random", (32, 32))
    model = Classification(network, method=Watching(["backbone.model.bn1"]))  # an in-place ReLU follows
    model.training_loss({"inputs": torch.rand(2, 2, 32, 32), "target": T([0, 1]), "domain": T([5, 2])})
    losses, [(values, domains)] = model.method.seen
    assert losses.shape == (2,) and domains.tolist() == [5, 5, 2, 2] and values.min() < 0
    assert not any(layer._forward_hooks for layer in network.modules())


@pytest.mark.parametrize("bf16", [False, True])
def test_a_method_that_changes_nothing_has_plain_trainings_loss(bf16):
    plain = segmentation()
    watched = segmentation(copy.deepcopy(plain.network), method=Watching(["model.0"]))
    target = torch.rand(2, 1, 8, 8, 8) < T([0.1, 0.9]).view(2, 1, 1, 1, 1)
    batch = {"inputs": torch.rand(2, 3, 8, 8, 8), "target": target.byte(), "domain": T([0, 1])}
    with torch.autocast("cpu", enabled=bf16):
        expected = plain.training_loss(batch).item()
        assert watched.training_loss(batch).item() == pytest.approx(expected, rel=1e-2 if bf16 else 1e-5)
    losses, [features] = watched.method.seen
    assert losses[0] > losses[1] and losses.dtype == features.values.dtype == torch.float32


LAYERS = {"segmentation": "model.0", "classification": "streams.*.model.layer1.0", "fusion": "image_branch.0"}


def parsed(configs, task, method, *more):
    options = [f"--model.method={method}", "--data.batch_size=2"]
    if method != "GroupDRO":
        options.append(f"--model.method.layers=['{LAYERS[task]}']")
    # With nothing else random, only the method can change what is learnt.
    options.append(f"--model.network.{'contrastive_weight' if task == 'classification' else 'dropout'}=0")
    if task == "fusion":
        options.append("--data.size=[64,64]")
    return RunParser(["--config", str(configs[task]), *options, *more])


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("gpu", marks=GPU)])
@pytest.mark.parametrize("task", LAYERS)
def test_each_method_changes_what_each_task_learns_from_balanced_batches(configs, task, accelerator):
    learnt = []
    for method, *more in (
        ["Method"],
        ["MixStyle", "--model.method.probability=1"],
        ["Coral", "--model.method.weight=100"],
        ["GroupDRO", "--model.method.step_size=5"],
    ):
        run = parsed(configs, task, method, *more)
        run.try_step()
        data = run.datamodule
        data.domains = (data.cases.index == data.rows("train")[0]).astype(int)
        data.cases["center_id"], data.num_workers = data.domains.astype(str), 0
        trainer = Trainer(max_epochs=1, limit_val_batches=0, accelerator=accelerator, **QUIET)
        trainer.fit(run.model.train(), data)
        assert [sorted(batch["domain"].tolist()) for batch in trainer.train_dataloader] == [[0, 1]] * 2
        learnt.append(torch.cat([weight.flatten() for weight in run.model.parameters()]))
    assert all(
        weights.isfinite().all() and (weights - learnt[0]).abs().max() > 1e-5 for weights in learnt[1:]
    )


@pytest.mark.parametrize(
    ("task", "method", "option", "message"),
    [
        ("segmentation", "MixStyle", "--data.batch_size=1", r"needs 2 centers in each batch.*\(it is 1\)"),
        ("segmentation", "Coral", "--data.batch_size=1", "Coral needs 2 centers in each batch"),
        ("segmentation", "Coral", "--data.balance_domains=false", "do not switch data.balance_domains off"),
        ("segmentation", "Coral", "--model.method.layers=[stem]", "no layer stem.*some of model, model.0"),
        ("segmentation", "Coral", "--model.method.layers=[]", "one or more layers"),
        ("segmentation", "MixStyle", "--model.method.alpha=0", "alpha must be positive"),
        ("segmentation", "GroupDRO", "--model.loss.batch=true", "loss.batch must be false"),
        ("segmentation", "GroupDRO", "--data.augmentation=torch.nn.Tanh", "augmentation must take a batch's"),
        ("classification", "Coral", "--model.method.layers=[streams.0]", "never calls its layer streams.0"),
        ("classification", "Coral", "--model.method.layers=[transformer]", "tokens from its channels"),
        ("fusion", "MixStyle", "--model.method.layers=[backbone.model.layer1]", "layer1 is frozen"),
        ("fusion", "MixStyle", "--model.method.layers=[image_branch]", "needs feature maps"),
        ("fusion", "Coral", "--model.method.layers=[image_branch]", "two cases from each of two centers"),
    ],
)
def test_a_method_that_cannot_work_is_refused_before_training(configs, task, method, option, message):
    with pytest.raises(InputError, match=message):
        parsed(configs, task, method, option).try_step()


def test_one_training_center_is_refused_in_a_users_own_trainer(download, tmp_path):
    data = data_module(download, tmp_path)
    data.cases["center_id"] = "NACT"
    with pytest.raises(InputError, match=r"GroupDRO needs 2 training centers.*NACT"):
        Trainer(max_epochs=1, **QUIET).fit(segmentation(method=GroupDRO()), data)


def test_a_run_from_before_an_option_existed_counts_as_having_had_its_default(configs):
    plain = RunParser(["--config", str(configs["segmentation"])]).settings()
    older = {
        key: value for key, value in plain.items() if key not in ("model.method", "data.balance_domains")
    }
    assert not changed_settings(older, plain)
    changes = changed_settings(older, parsed(configs, "segmentation", "GroupDRO").settings())
    assert changes["model.method"] == (None, "medshift.methods.GroupDRO")


def test_every_arm_of_the_shipped_comparison_can_take_a_step(cli, download, tmp_path):
    small = ["--set=protocols.lococv.min_test=3", "--set=data.patch=[32,32,32]", "--seed=0", "--fold=DUKE"]
    printed = cli("run", "methods", "--data", download, "--output", tmp_path, "--dry-run", *small)
    assert all(arm in printed for arm in ("plain", "mixstyle", "coral", "group_dro"))
