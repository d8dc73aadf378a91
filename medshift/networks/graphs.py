"""A network replayed from CUDA graphs. At batch 1, launching its kernels takes longer than running them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from medshift.startup import collector_off

Route = Callable[[nn.Module, torch.Tensor], torch.Tensor]
# For each network, what its latest graphs with and without gradients were captured for, and those graphs.
_latest: WeakKeyDictionary[nn.Module, dict[bool, tuple[object, list["_Graphs"]]]] = WeakKeyDictionary()
_LANES = 4  # samples in flight without gradients, since one sample's deep layers leave most of a GPU idle


def replay(route: Route, network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """`route(network, inputs)`, for a route that treats samples apart and depends on the weights alone."""
    weights = list(network.parameters())
    trained = [weight for weight in weights if weight.requires_grad and torch.is_grad_enabled()]
    purpose = (
        inputs.shape[1:],
        [(weight.data_ptr(), weight.requires_grad) for weight in weights],
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.is_inference_mode_enabled(),
    )
    kept, training = _latest.setdefault(network, {}), bool(trained)
    if training not in kept or kept[training][0] != purpose:
        kept[training] = purpose, []
    lanes = kept[training][1]
    with torch.cuda.device(inputs.device):
        while len(lanes) < (1 if training else min(len(inputs), _LANES)):
            lanes.append(_Graphs(route, network, inputs[:1], training))
        if training:
            return torch.cat([_Replay.apply(lanes[0], sample, *trained) for sample in inputs.split(1)])
        outputs = []
        for group in inputs.split(len(lanes)):
            for lane, sample in zip(lanes, group.split(1), strict=False):
                lane.start(sample)
            outputs += [lane.finish() for lane in lanes[: len(group)]]
        return torch.cat(outputs)


class _Graphs:
    """One sample's forward and backward passes, between buffers that never move.

    `make_graphed_callables` hands those buffers out, which corrupts gradients that are accumulated.
    """

    def __init__(self, route: Route, network: nn.Module, sample: torch.Tensor, training: bool) -> None:
        # The same memory under new names, which none of DDP's hooks or other streams know.
        aliases = {
            id(w): nn.Parameter(w.detach(), w.requires_grad and training) for w in network.parameters()
        }
        trained = [weight for weight in aliases.values() if weight.requires_grad]
        self._twin, self._inputs = copy.deepcopy(network, aliases), sample.clone()
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.holder: object = None  # of the activations that are in the buffers

        # A cached cast of a weight would stay as it is now.
        @torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        def forward() -> torch.Tensor:
            return route(self._twin, self._inputs)

        @torch.autocast("cuda", enabled=False)
        def backward(outputs: torch.Tensor, upstream: torch.Tensor) -> torch.Tensor:
            return torch.cat([part.flatten() for part in torch.autograd.grad(outputs, trained, upstream)])

        stream = self._stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # cuDNN chooses its kernels, which it cannot do in a capture
            outputs = forward()
            if training:
                self._upstream = torch.zeros_like(outputs)
                backward(outputs, self._upstream)
        del outputs
        options: Any = {"stream": stream, "capture_error_mode": "thread_local"}  # loaders pin meanwhile
        with collector_off():  # freeing an older graph would break the capture
            with torch.cuda.graph(self._forward, **options):
                outputs = forward()
            if training:
                with torch.cuda.graph(self._backward, self._forward.pool(), **options):
                    self._gradients = backward(outputs, self._upstream)
        self._outputs, self._shapes = outputs.detach(), [weight.shape for weight in trained]

    def start(self, sample: torch.Tensor) -> None:
        self._inputs.copy_(sample)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._forward.replay()
        self.holder = object()

    def finish(self) -> torch.Tensor:
        torch.cuda.current_stream().wait_stream(self._stream)
        return self._outputs.clone()

    def backward(self, upstream: torch.Tensor) -> Sequence[torch.Tensor]:
        self._upstream.copy_(upstream)
        self._backward.replay()
        self.holder = None
        parts = self._gradients.clone().split([shape.numel() for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, sample: torch.Tensor, *trained: torch.Tensor) -> torch.Tensor:
        graphs.start(sample)
        ctx.graphs, ctx.holder = graphs, graphs.holder
        ctx.save_for_backward(sample, *trained)  # autograd then refuses any that changed in between
        return graphs.finish()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        sample = ctx.saved_tensors[0]
        if ctx.holder is not ctx.graphs.holder:
            ctx.graphs.start(sample)
            ctx.graphs.finish()
        return None, None, *ctx.graphs.backward(upstream)
