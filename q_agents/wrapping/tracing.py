"""Conversion of a user's ReLU module to a `QNetwork`, through `torch.export`.

Everything between two ReLU depths is one affine map, so input scaling, eval-mode BatchNorm and
dueling aggregation fold into the adjacent layer, and parallel streams become one wider layer.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from q_agents.assembly import Layer, assemble_network
from q_agents.networks import Architecture, QNetwork, to_channels_first
from q_agents.wrapping.affine_graph import AffineGraph, UnsupportedModuleError, get_operation_name
from rl_simulator import Simulator


class _TracedLayer(NamedTuple):
    """A float64 convolution or dense layer. A dense layer flattens images channels first."""

    weight: Tensor
    bias: Tensor
    stride: int = 1
    padding: int = 0
    channels_last: bool = False


def trace_module(module: nn.Module, sim: Simulator, observation: Tensor) -> QNetwork:
    """Return a `QNetwork` that computes what `module` does on a batch of one `observation`.

    `module` must be in eval mode. Raises `UnsupportedModuleError`, or an error of `torch.export`,
    if there is no such network. The caller must verify the result on real observations.
    """
    graph = AffineGraph(module, observation.clone())
    final_depth = graph.depths[graph.output]
    layers: list[_TracedLayer] = []
    features = [graph.input]
    for depth in range(1, final_depth + 1):
        relu_nodes = graph.get_relu_nodes(depth)
        # ReLU outputs are non-negative, so one that a later layer reads passes through unchanged.
        later_sources = set(graph.sources[graph.output])
        for later_depth in range(depth + 1, final_depth + 1):
            for node in graph.get_relu_nodes(later_depth):
                later_sources |= graph.sources[node.all_input_nodes[0]]
        if graph.input in later_sources:
            raise UnsupportedModuleError("it has a skip connection from its input")
        carried_nodes = [node for node in features if node in later_sources]
        targets = [node.all_input_nodes[0] for node in relu_nodes] + carried_nodes
        # A convolution that feeds a dense layer without a ReLU is folded into that layer.
        if any(
            graph.find_operations(target, "conv2d") and not graph.find_operations(target, "linear")
            for target in targets
        ):
            if len(features) > 1 or len(targets) > 1 or (layers and layers[-1].weight.ndim == 2):
                raise UnsupportedModuleError("its convolutions are not one leading sequence")
            layers.append(_extract_convolution(graph, features[0], targets[0]))
        else:
            layers.append(_extract_dense_layer(graph, features, targets))
        features = relu_nodes + carried_nodes
    head = _extract_dense_layer(graph, features, [graph.output])
    is_dueling = any(  # A dueling head reduces its advantages to one number.
        _get_shape(node).numel() == 1
        for name in ("mean", "sum")
        for node in graph.find_operations(graph.output, name)
    )
    if is_dueling:  # With V = mean(Q) and A = Q - V, the dueling head V + A - mean(A) equals Q.
        weight, bias = (torch.cat([x - x.mean(0), x.mean(0, keepdim=True)]) for x in head[:2])
        head = _TracedLayer(weight, bias)
    return _assemble_network(graph, [*layers, head], sim, is_dueling)


def _get_shape(node: fx.Node) -> torch.Size:
    return node.meta["val"].shape


def _extract_dense_layer(
    graph: AffineGraph, features: list[fx.Node], targets: list[fx.Node]
) -> _TracedLayer:
    """Return the affine map from the concatenated `features` to the concatenated `targets`."""
    sizes = [_get_shape(node).numel() for node in features]

    def apply_layer(x: Tensor) -> Tensor:
        parts = zip(features, x.split(sizes), strict=True)
        values = {node: part.view(_get_shape(node)) for node, part in parts}
        return torch.cat([value.flatten() for value in graph.evaluate(targets, values)])

    origin = torch.zeros(sum(sizes), dtype=torch.float64)
    bias = apply_layer(origin)
    if len(bias) * len(origin) > 2**27:
        raise UnsupportedModuleError(f"a dense layer would be {len(bias)} × {len(origin)}")
    return _TracedLayer(torch.func.jacrev(apply_layer, chunk_size=256)(origin), bias)


def _extract_convolution(graph: AffineGraph, source: fx.Node, target: fx.Node) -> _TracedLayer:
    """Return the convolution from `source` to `target`, with per-channel scales folded in."""
    convolution, *_ = graph.find_operations(target, "conv2d")
    zeros = torch.zeros(_get_shape(source), dtype=torch.float64)
    arguments = graph.evaluate(list(convolution.args), {source: zeros})
    weight = arguments[1]
    stride = arguments[3][0] if len(arguments) > 3 else 1
    padding = arguments[4] if len(arguments) > 4 else "valid"
    if isinstance(padding, str):
        padding = [(weight.shape[-1] - 1) // 2 if padding == "same" else 0]
    (input_node,) = (node for node in convolution.all_input_nodes if node in graph.depths)
    if get_operation_name(input_node) == "pad":  # As in `nn.ZeroPad2d`.
        padding = [padding[0] + graph.evaluate(input_node.args[1], {})[0]]
        input_node = input_node.all_input_nodes[0]
    input_shift = graph.evaluate(input_node, {source: zeros})

    output_zeros = torch.zeros(_get_shape(convolution), dtype=torch.float64)
    output_shift, shifted_ones = (
        graph.evaluate(target, {source: zeros, convolution: output_zeros + x}).view_as(output_zeros)
        for x in (0, 1)
    )
    input_scale = graph.evaluate(input_node, {source: zeros + 1}) - input_shift
    output_scale = (shifted_ones - output_shift)[0, :, 0, 0]
    weight = weight * input_scale[:, :, :1, :1] * output_scale[:, None, None, None]
    bias = graph.evaluate(target, {source: zeros}).view_as(output_zeros)[0, :, 0, 0]

    # Two affine maps that agree at a random point are equal. This rejects dilation, per-pixel
    # scales and a shift before padding, and identifies the layout of the input.
    x = 255 * torch.rand(zeros.shape, dtype=zeros.dtype, generator=torch.Generator().manual_seed(0))
    expected = graph.evaluate(target, {source: x}).view_as(output_zeros)
    for channels_last in (False, True) if source is graph.input else (False,):
        image = to_channels_first(x, channels_last) if source is graph.input else x
        if image.numel() == input_shift.numel() and weight.shape[1] == input_shift.shape[1]:
            image = image if source is graph.input else image.reshape(input_shift.shape)
            if image.shape == input_shift.shape:
                actual = F.conv2d(image, weight, bias, stride, padding[0])
                if actual.shape == expected.shape and torch.allclose(actual, expected, 1e-9, 1e-9):
                    return _TracedLayer(weight, bias, stride, padding[0], channels_last)
    raise UnsupportedModuleError(
        "it has a convolution that is not square, ungrouped, undilated and evenly zero-padded, or "
        "that pads a shifted input"
    )


def _find_input_scaling(graph: AffineGraph) -> tuple[Tensor, Tensor]:
    """Return the flat per-feature gain and shift that the module applies before its first layer.

    Any nonzero gain gives the same function. The module's own keeps the first layer's weights at
    their trained magnitude, which fine-tuning with a given learning rate depends on.
    """
    zeros = torch.zeros(_get_shape(graph.input), dtype=torch.float64)
    first_input = graph.find_first_layer_input()
    if get_operation_name(first_input) == "pad":
        first_input = first_input.all_input_nodes[0]
    offset, scaled_ones = (
        graph.evaluate(first_input, {graph.input: zeros + x}).flatten() for x in (0, 1)
    )
    gain = scaled_ones - offset
    if len(gain) != zeros.numel() or not gain.all():
        return zeros.flatten() + 1, zeros.flatten()
    return gain.float().double(), (-offset / gain).float().double()


def _assemble_network(
    graph: AffineGraph, layers: list[_TracedLayer], sim: Simulator, is_dueling: bool
) -> QNetwork:
    """Return a `QNetwork` with the weights of `layers`, which take raw observations."""
    convolutions = [layer for layer in layers if layer.weight.ndim == 4]
    paddings = tuple(layer.padding for layer in convolutions)
    architecture = Architecture(
        conv=tuple((len(c.weight), c.weight.shape[-1], c.stride) for c in convolutions),
        hidden=tuple(len(layer.bias) for layer in layers[len(convolutions) : -1]),
        dueling=is_dueling,
        padding=paddings if any(paddings) else (),
        channels_last=layers[0].channels_last,
    )
    gain, shift = _find_input_scaling(graph)
    (weight, bias), *other_layers = (Layer(layer.weight, layer.bias) for layer in layers)
    if convolutions:
        gain, shift = gain.abs().mean().float().double(), shift.new_zeros(())
    else:
        bias = bias + weight @ shift
    first_layer = Layer(weight / gain, bias)
    return assemble_network(architecture, [first_layer, *other_layers], sim, gain, shift)
