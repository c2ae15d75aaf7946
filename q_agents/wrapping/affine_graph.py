"""An exported torch graph, viewed as affine maps between ReLU nodes."""

import operator
from collections.abc import Mapping
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx, nn

_IDENTITY_OPERATIONS = frozenset(
    "alias clone contiguous detach dropout feature_dropout to _to_copy type_as".split()
)
# Operations that are affine in all their tensor arguments together.
_AFFINE_OPERATIONS = frozenset(
    "add sub rsub neg cat stack mean sum getitem view _unsafe_view reshape flatten unflatten "
    "permute transpose t movedim squeeze unsqueeze expand expand_as repeat slice select split "
    "split_with_sizes chunk flip narrow unbind pad copy select_scatter slice_scatter".split()
)
# Operations that are affine in the first argument if the others are constant.
_FIRST_ARGUMENT_OPERATIONS = frozenset(
    "linear conv2d div _native_batch_norm_legit_no_training avg_pool2d adaptive_avg_pool2d".split()
)
# Operations that are linear in either argument if the other is constant.
_PRODUCT_OPERATIONS = frozenset(("mul", "matmul", "mm", "addmm"))
_LAYER_OPERATIONS = frozenset(("linear", "conv2d", "matmul", "mm", "addmm"))


class UnsupportedModuleError(Exception):
    """The module cannot be expressed as a `QNetwork`."""


def get_operation_name(node: fx.Node) -> str:
    """Return the name of the operator of `node`, without its namespace or overload."""
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _is_relu(node: fx.Node) -> bool:
    name = get_operation_name(node)
    is_clamp = name in ("clamp", "clamp_min", "clip") and not node.kwargs
    return name == "relu" or (is_clamp and node.args[1:] in ((0,), (0, None)))


def _export_module(module: nn.Module, observation: Tensor) -> torch.export.ExportedProgram:
    """Export `module` without in-place operations, and without touching the backend settings."""
    # `torch.export` saves and restores flags through the legacy TF32 API, which raises once
    # `fp32_precision` is set and overwrites it otherwise. The flags only select kernels.
    with (
        mock.patch.object(torch.backends.cudnn, "set_flags", return_value=()),
        mock.patch.object(torch.backends.mkldnn, "set_flags", return_value=()),
    ):
        return torch.export.export(module, (observation,), strict=False).run_decompositions({})


class AffineGraph:
    """The graph of a module on one observation, with only affine operations and ReLU.

    Raises `UnsupportedModuleError` if the output depends on the input through any other operation.
    """

    def __init__(self, module: nn.Module, observation: Tensor) -> None:
        program = _export_module(module, observation)
        if program.graph_signature.buffers_to_mutate:
            raise UnsupportedModuleError("its forward pass modifies a buffer")
        self._module = program.module()
        nodes = list(self._module.graph.nodes)
        (self.input,) = (node for node in nodes if node.op == "placeholder")
        (self.output,) = nodes[-1].all_input_nodes
        self.depths: dict[fx.Node, int] = {self.input: 0}
        """For each node that depends on the input, the most ReLUs on a path from the input."""
        self.sources: dict[fx.Node, set[fx.Node]] = {self.input: {self.input}}
        """For each such node, the ReLU nodes or the input of which it is an affine function."""
        self._analyze_node(self.output)
        if self.output not in self.depths:
            raise UnsupportedModuleError("its output does not depend on its input")

    def get_relu_nodes(self, depth: int) -> list[fx.Node]:
        """Return the ReLU nodes at `depth`, in a fixed order."""
        return [
            node
            for node, node_depth in self.depths.items()
            if node_depth == depth and _is_relu(node)
        ]

    def find_operations(self, node: fx.Node, name: str) -> list[fx.Node]:
        """Return the nodes with the operator `name` between `node` and its sources."""
        if node not in self.sources or node in self.sources[node]:
            return []
        matches = [node] if get_operation_name(node) == name else []
        for parent in node.all_input_nodes:
            matches += self.find_operations(parent, name)
        return list(dict.fromkeys(matches))

    def find_first_layer_input(self) -> fx.Node:
        """Return the input of the first dense or convolutional layer, after any input scaling."""
        for node in self.depths:  # Each node follows its ancestors.
            if get_operation_name(node) in _LAYER_OPERATIONS:
                (parent,) = (parent for parent in node.all_input_nodes if parent in self.depths)
                return self.input if self.depths[parent] else parent
        return self.input

    def evaluate(self, argument: Any, source_values: Mapping[fx.Node, Tensor]) -> Any:
        """Evaluate a node, or a structure of nodes, in float64 from the values of its sources."""
        values: dict[fx.Node, Any] = dict(source_values)

        def evaluate_node(node: fx.Node) -> Any:
            if node not in values:
                if node.op == "get_attr":
                    values[node] = operator.attrgetter(str(node.target))(self._module)
                elif node not in self.depths:  # Constants keep the module's own dtypes.
                    values[node] = call_operator(node, evaluate_node)
                elif get_operation_name(node) in _IDENTITY_OPERATIONS:
                    values[node] = evaluate_node(node.all_input_nodes[0])
                elif get_operation_name(node) in ("view", "_unsafe_view"):
                    # The strides here can differ from those at export, which `view` relies on.
                    shape = node.meta["val"].shape
                    values[node] = evaluate_node(node.all_input_nodes[0]).reshape(shape)
                elif get_operation_name(node) == "copy":  # Its operator has no derivative.
                    source = evaluate_in_float64(node.all_input_nodes[-1])
                    values[node] = source.expand(node.meta["val"].shape)
                else:
                    values[node] = call_operator(node, evaluate_in_float64)
            return values[node]

        def evaluate_in_float64(node: fx.Node) -> Any:
            value = evaluate_node(node)
            return value.double() if isinstance(value, Tensor) else value

        def call_operator(node: Any, evaluate_argument: Any) -> Any:
            args, kwargs = fx.map_arg((node.args, node.kwargs), evaluate_argument)
            return node.target(*args, **kwargs)

        return fx.map_arg(argument, evaluate_in_float64)

    def _analyze_node(self, node: fx.Node) -> None:
        """Record the depth and the sources of `node` and its ancestors."""
        if node in self.depths:
            return
        for parent in node.all_input_nodes:
            self._analyze_node(parent)
        variables = [parent for parent in node.all_input_nodes if parent in self.depths]
        if not variables:
            return
        is_relu = _is_relu(node)
        if not is_relu and not self._is_affine(node):
            raise UnsupportedModuleError(
                f"it uses {get_operation_name(node)}, which is neither affine nor a ReLU"
            )
        self.depths[node] = max(self.depths[parent] for parent in variables) + is_relu
        inherited_sources = set().union(*(self.sources[parent] for parent in variables))
        self.sources[node] = {node} if is_relu else inherited_sources

    def _is_affine(self, node: fx.Node) -> bool:
        name = get_operation_name(node)
        variable_indices = [
            index
            for index, argument in enumerate((*node.args, *node.kwargs.values()))
            if isinstance(argument, fx.Node) and argument in self.depths
        ]
        if name in _IDENTITY_OPERATIONS:
            is_training_dropout = name.endswith("dropout") and node.args[1] and node.args[2]
            is_exact = node.meta["val"].dtype in (torch.float32, torch.float64)
            return is_exact and not is_training_dropout
        if name in _FIRST_ARGUMENT_OPERATIONS:
            return variable_indices == [0] and not node.kwargs.get("rounding_mode")
        if name in _PRODUCT_OPERATIONS:
            return len(variable_indices) == 1
        return name in _AFFINE_OPERATIONS
