"""Time a traced Nature network against qdiag's own and against the module, in CPU time."""

import json
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

import qdiag
from q_agents import Architecture, QNetwork

BATCH_SIZE, CALL_COUNT, ROUND_COUNT = 16, 10, 15


class NatureNetwork(nn.Module):
    """The network of Mnih et al. (2015), as it is usually written."""

    def __init__(self, action_count: int) -> None:
        super().__init__()
        shapes = (4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)
        self.convolutions = nn.ModuleList(nn.Conv2d(*shape) for shape in shapes)
        self.hidden, self.output = nn.Linear(3136, 512), nn.Linear(512, action_count)

    def forward(self, x: Tensor) -> Tensor:
        x = x.float() / 255
        for convolution in self.convolutions:
            x = convolution(x).relu()
        return self.output(self.hidden(x.view(x.size(0), -1)).relu())


def time_per_state(function: Callable[[np.ndarray], object], obs: np.ndarray) -> float:
    """Return the CPU microseconds per state of `function` on the batch `obs`."""
    start = time.process_time()
    for _ in range(CALL_COUNT):
        function(obs)
    return (time.process_time() - start) / (CALL_COUNT * len(obs)) * 1e6


def main() -> None:
    """Print the median time per state of each network, with their rounds interleaved."""
    module, protocol = NatureNetwork(6), qdiag.Protocol.for_game("Pong", stack=4)
    start = time.process_time()
    traced = qdiag.wrap_agent(module, protocol)
    trace_seconds = time.process_time() - start
    simulator = traced.reference_simulator
    conv = (32, 8, 4), (64, 4, 2), (64, 3, 1)
    architecture = Architecture(conv=conv, hidden=(512,), dueling=False)
    native = qdiag.Agent(QNetwork.for_simulator(architecture, simulator), protocol)
    obs = np.stack([simulator.reset(seed) for seed in range(BATCH_SIZE)])
    with traced.inference_mode("cpu") as traced_q, native.inference_mode("cpu") as native_q:
        functions = {
            "The module, traced": traced_q,
            "qdiag's own network": native_q,
            "The module, called directly": lambda obs: module(torch.from_numpy(obs)),
        }
        rounds = [[time_per_state(f, obs) for f in functions.values()] for _ in range(ROUND_COUNT)]
    rows = [
        {"network": name, "microseconds": round(statistics.median(times))}
        for name, times in zip(functions, zip(*rounds, strict=True), strict=True)
    ]
    print(json.dumps({"trace_seconds": round(trace_seconds, 1), "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
