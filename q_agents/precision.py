"""IEEE float32 arithmetic, independent of the caller's global torch settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

# Every (backend, operation) key of `fp32_precision`, with each parent before its children.
_PRECISION_KEYS = (
    ("generic", "all"),
    *(
        (backend, operation)
        for backend in ("cuda", "mkldnn")
        for operation in ("all", "matmul", "conv", "rnn")
    ),
)


@contextmanager
def use_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Set torch's default dtype to `dtype`, and restore the previous one on exit."""
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)


@contextmanager
def use_ieee_float32() -> Iterator[None]:
    """Disable TF32, bfloat16 kernels and autocast, and make float32 the default dtype.

    The caller's settings are restored on exit.
    """
    with ExitStack() as stack:
        # An unset key reports its parent's value. Once the parent is "ieee", any other value was
        # set explicitly, so restoring only those keeps the inheritance intact. The public
        # properties cannot do this: `torch.backends.mkldnn.fp32_precision` sets the generic key.
        for key in _PRECISION_KEYS:
            precision = torch._C._get_fp32_precision_getter(*key)
            if precision != "ieee":
                stack.callback(torch._C._set_fp32_precision_setter, *key, precision)
                torch._C._set_fp32_precision_setter(*key, "ieee")
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(use_default_dtype(torch.float32))
        yield
