"""Reading the data in a pickle without importing or calling anything that it names."""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np


class PickleNode:
    """An inert placeholder for a pickled object, with its constructor arguments and its state."""

    global_name = ""
    """The qualified name of the class or function that the pickle refers to."""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "PickleNode":
        node = super().__new__(cls)
        node.args = args
        return node

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Discard the items of a dict subclass."""

    def append(self, item: Any) -> None:
        """Discard the items of a list subclass or deque."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[PickleNode]:
        return type("PickleNode", (PickleNode,), {"global_name": f"{module}.{name}"})


def parse_pickle(data: bytes) -> Any:
    """Return the content of the pickle `data`, with a `PickleNode` for each non-builtin object.

    Raises:
        ValueError: `data` is not a valid pickle.
    """
    # The unpickler allocates from declared lengths and memo indexes, so validate those first.
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
            raise ValueError(f"memo index {argument} exceeds the pickle's size")
    try:
        return _InertUnpickler(io.BytesIO(data)).load()
    except Exception as error:  # The pickle module documents no closed set of errors.
        raise ValueError(f"invalid pickle ({type(error).__name__})") from error


def decode_array(node: Any) -> np.ndarray:
    """Convert a parsed number, NumPy scalar or numeric NumPy array to a float64 array.

    Raises:
        ValueError: `node` is none of these.
    """
    if isinstance(node, int | float):
        return np.array(node, np.float64)
    function_name = getattr(node, "global_name", "").rpartition(".")[2]
    if function_name == "_reconstruct":
        _, shape, dtype, is_fortran, buffer = node.state
        order = "F" if is_fortran else "C"
    elif function_name == "_frombuffer":
        buffer, dtype, shape, order = node.args[:4]
    elif function_name == "scalar":
        (dtype, buffer), shape, order = node.args, (), "C"
    else:
        raise ValueError("expected a number or a NumPy array")
    type_code = f"{dtype.state[1]}{dtype.args[0]}"
    if not re.fullmatch(r"[<>|=][fiub][1248]", type_code):
        raise ValueError(f"expected a numeric dtype, found {type_code!r:.20}")
    values = np.frombuffer(buffer, type_code).astype(np.float64)
    return values.reshape(shape, order="F" if order == "F" else "C")
