"""A sum tree of tensors, for prioritised sampling without host synchronisation."""

import torch
from torch import Tensor

_BLOCK_SIZE = 64
_BELOW_ONE = 1 - 2**-50


class SumTree:
    """Non-negative float64 weights, from which indices are drawn in proportion.

    The tree has two levels, the weights and the sums of their blocks, because the cost of a draw
    is in the number of tensor operations and not in their size.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        block_count = -(-size // _BLOCK_SIZE)
        self._blocks = torch.zeros((block_count, _BLOCK_SIZE), dtype=torch.float64, device=device)
        self._block_sums = self._blocks.sum(1)
        self.weights = self._blocks.view(-1)
        """All weights. Call `refresh_sums` after writing to them."""

    def refresh_sums(self, indices: Tensor) -> None:
        """Recompute the block sums after the weights at `indices` have changed."""
        blocks = indices // _BLOCK_SIZE
        self._block_sums.index_copy_(0, blocks, self._blocks.index_select(0, blocks).sum(1))

    def load_weights(self, weights: Tensor) -> None:
        """Replace the first `len(weights)` weights."""
        self.weights[: len(weights)] = weights
        torch.sum(self._blocks, 1, out=self._block_sums)

    def sample(self, quantiles: Tensor) -> Tensor:
        """Return the index at each of `quantiles`, in [0, 1), of the cumulative weight."""
        ends = self._block_sums.cumsum(0)
        mass = quantiles * (ends[-1] * _BELOW_ONE)
        blocks = torch.searchsorted(ends[:-1], mass, right=True)
        mass -= (ends - self._block_sums).index_select(0, blocks)
        ends = self._blocks.index_select(0, blocks).cumsum(1)
        # Rounding must not select an element whose weight is 0.
        mass = torch.minimum(mass.relu_()[:, None], ends[:, -1:] * _BELOW_ONE)
        offsets = torch.searchsorted(ends, mass, right=True).view(-1).clamp_(max=_BLOCK_SIZE - 1)
        return offsets.add_(blocks, alpha=_BLOCK_SIZE)
