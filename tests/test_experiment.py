import pytest

from medshift.errors import InputError
from medshift.study.experiment import load_experiment
from medshift.study.merge import leaves


def own(tmp_path, text, **options):
    (tmp_path / "own.yaml").write_text(f"extends: lococv\n{text}")
    return load_experiment(str(tmp_path / "own.yaml"), **options)


def settings(experiment):
    return dict(leaves(experiment.arm_settings("3ch")))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("random", {}),
        ("lococv_literal", {"data.crop": "center"}),
        ("brain_lgg", {"data.spacing": [2.5, 2.5, 5], "data.patch": [96, 96, 32], "trainer.max_epochs": 60}),
    ],
)
def test_shipped_experiments_are_the_full_size_recipe(name, changes):
    paper = settings(load_experiment("lococv"))
    assert (paper["data.patch"], paper["trainer.max_epochs"]) == ([128] * 3, 200)
    assert settings(load_experiment(name)) == paper | changes


def test_extends_then_demo_then_set_then_arm(tmp_path):
    text = "model: {lr: 1e-5, overlap: 0.1}\narms.3ch.model.weight_decay: 0.5\ndemo: {data.batch_size: 4}"
    merged = settings(own(tmp_path, text, demo=True, assignments=["trainer.max_epochs=2"]))
    keys = ["model.overlap", "model.lr", "data.batch_size", "trainer.max_epochs", "model.weight_decay"]
    assert [merged[key] for key in keys] == [0.1, 3e-3, 4, 2, 0.5]
    assert settings(own(tmp_path, text))["model.lr"] == 1e-5


def test_a_class_path_arms_and_protocols_replace(tmp_path):
    text = """
model.init_args.network: {init_args: {spatial_dims: 3}, class_path: my.Net}
arms: {lr0.1: {model.lr: 0.1}}
protocols: {random: }
merge_centers: {St. Mary: A}
"""
    experiment = own(tmp_path, text)
    model = experiment.arm_config("lr0.1")["model"]["init_args"]
    assert model["network"] == {"class_path": "my.Net", "init_args": {"spatial_dims": 3}}
    assert (model["lr"], model["warmup_epochs"]) == (0.1, 10)
    assert (list(experiment.arms), experiment.protocols) == (["lr0.1"], {"random": {}})
    assert experiment.merge_centers == {"ISPY1": "ISPY2", "St. Mary": "A"}


def test_a_dotted_set_reaches_into_an_arm_or_a_protocol():
    changes = ["arms.1ch.data.init_args.channels=[pre_path]", "protocols.lococv.seed=3", "merge_centers={}"]
    experiment = load_experiment("lococv", assignments=changes)
    assert experiment.arm_settings("1ch")["data"]["channels"] == ["pre_path"]
    assert list(experiment.arms) == ["1ch", "3ch"]
    assert experiment.protocols == {"lococv": {"by": "center_id", "val_share": 0.15, "seed": 3}}
    assert experiment.merge_centers == {}


@pytest.mark.parametrize(
    ("text", "assignment", "message"),
    [
        ("seed: 3", None, "seed is not a known key"),
        ("seeds: [1]\nseeds: [2]", None, "duplicate key"),
        ("seeds: [1", None, "not valid"),
        ("arms: {a: {lr: 1}}", None, r"arms\.a\.lr is not a known key"),
        ("data.fold: DUKE", None, "set for each run from --fold"),
        ("", "data.channels=[pre_path]", r"Set arms\.1ch\.data\.channels instead"),
        ("arms: {a: {model.network.class_path: my.Net}}", "model.network.dropout=0.1", r"arms\.a\.model"),
        ("", "data.patch.0=64", "data.patch is not a mapping"),
        ("", "trainer.max_epochs", "KEY=VALUE"),
    ],
)
def test_mistakes_are_named(tmp_path, text, assignment, message):
    with pytest.raises(InputError, match=message):
        own(tmp_path, text, assignments=[assignment] if assignment else [])


def test_a_file_that_extends_itself_is_refused(tmp_path):
    (tmp_path / "loop.yaml").write_text("extends: loop.yaml")
    with pytest.raises(InputError, match="already extended"):
        load_experiment(str(tmp_path / "loop.yaml"))
