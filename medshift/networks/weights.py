"""Building a timm model with the weights that were asked for, or not at all."""

from pathlib import Path
from typing import Any

import torch

from medshift.errors import InputError

State = dict[str, torch.Tensor]


def build_model(name: str, weights: str, input_size: tuple[int, int]) -> Any:
    """The timm model `name`. `weights` is "imagenet", "random" or a file's path."""
    import timm  # takes seconds, which a run without a backbone should not pay

    config = _published_config(name)
    options: dict[str, Any] = {"num_classes": 0}
    if config.fixed_input_size:
        options["img_size"] = input_size
    is_vgg = name.startswith("vgg")
    if is_vgg:
        options["mlp_ratio"] = 1 / 4096  # else 120M parameters are initialised, only to be dropped
    if weights == "random":
        return timm.create_model(name, **options)

    state = _published_weights(name, config) if weights == "imagenet" else _local_weights(weights)
    try:
        if is_vgg:
            model: Any = timm.create_model(name, **options)
            layers = {key: value for key, value in state.items() if key.startswith("features.")}
            torch.nn.ModuleDict({"features": model.features}).load_state_dict(layers)
            return model
        # timm resizes position embeddings as it loads. It lets missing layers pass unless the class counts
        # agree, and downloads if the state is empty: hence the other keys.
        classes = options["num_classes"] = _class_count(state, config.classifier)
        source = {"state_dict": state, "num_classes": classes, "label_offset": 0, "hf_hub_id": "", "url": ""}
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except (RuntimeError, KeyError, ValueError) as error:
        raise InputError(
            f"The weights {weights} do not fit the backbone {name} at {input_size[0]}x{input_size[1]} "
            f"({_brief(error)}). Set model.network.backbone to the timm model that they were saved from. "
            "A few models load only at the size of their pretraining."
        ) from error
    del model.pretrained_cfg["state_dict"]
    return model


def _class_count(state: State, classifier: str | tuple[str, ...] | None) -> int:
    layer = classifier[0] if isinstance(classifier, tuple) else classifier
    return len(state.get(f"{layer}.weight", ()))


def _published_config(name: str) -> Any:
    from timm.models import get_pretrained_cfg

    try:
        config = get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise InputError(
            f"timm has no model named {name!r}. Set model.network.backbone to a name from "
            "timm.list_pretrained(), such as resnet18.a1_in1k."
        )
    return config


def _published_weights(name: str, config: Any) -> State:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from timm.models import load_state_dict

    cure = (
        "set model.network.weights to the path of a local .safetensors or .pth file. "
        "`weights: random` trains from scratch instead."
    )
    if not config.hf_hub_id:
        raise InputError(
            f"The Hugging Face hub has no weights for {name}. Choose another backbone, or {cure}"
        )
    location = config.hf_hub_id, config.hf_hub_filename or "model.safetensors"
    cached = try_to_load_from_cache(*location)  # the hub's client would go online even for a cached file
    try:
        return load_state_dict(cached if isinstance(cached, str) else hf_hub_download(*location))
    except Exception as error:  # the hub, its HTTP client and safetensors share no base class
        raise InputError(
            f"The pretrained weights of {name} could not be had ({_brief(error)}). "
            f"Run `medshift prepare` on a machine that is online, or download {location[1]} from "
            f"https://huggingface.co/{location[0]} and {cure}"
        ) from error


def _local_weights(weights: str) -> State:
    from timm.models import load_state_dict

    path = Path(weights).expanduser()
    if not path.is_file():
        raise InputError(
            f"The weights file {path} does not exist. Set model.network.weights to imagenet, random, "
            "or the path of a .safetensors or .pth file."
        )
    try:
        return load_state_dict(str(path))
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{path} cannot be read as weights ({type(error).__name__}). "
            "Supply a complete .safetensors file, or a .pth file that holds a state dict."
        ) from error


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 200 else f"{text[:200]}..."
