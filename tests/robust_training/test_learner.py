"""The update: static shapes and no host reads, sharding, targets and divergence."""

import copy

import numpy as np
import pytest
import torch
from toys import TINY_CNN, make_random_agent
from training_helpers import flatten_weights, make_config

from rl_simulator import InputError
from robust_training import METHODS, DivergedError, define_method, train
from robust_training.optimizer import Optimizer
from robust_training.plan import plan_run
from robust_training.run_directory import RunDirectory
from robust_training.sharding import TaskPool, apply_in_shards
from robust_training.trainer import open_trainer

SOLVERS = {"sa-dqn": ("ibp", "crown-ibp", "pgd"), "orp": ("ibp", "pgd")}


@pytest.fixture(scope="module")
def meta_adam_kernel():
    """torch has CPU and CUDA kernels for fused Adam with a tensor `lr`, but no meta kernel."""

    def check_operands(*tensor_lists, lr, **_):
        assert lr.is_meta and lr.dtype == torch.float32
        assert all(tensor.is_meta for tensors in tensor_lists for tensor in tensors)

    name, library = "_fused_adam_.tensor_lr", torch.library.Library("aten", "IMPL")
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "Meta"):
        library.impl(name, check_operands, "Meta")
    yield library


def update_on_meta_device(config, loss=None, init=None):
    """Run an update where reading a tensor, a dynamic shape or a CPU operand raises."""
    with open_trainer(plan_run(config, init, loss, None), "meta") as trainer:
        trainer.steps = config.steps // 3
        assert trainer.eps < config.eps and (trainer.eps > 0 or config.method == "vanilla")
        trainer.learner.update(trainer.draw_update_inputs(), lambda: None)
        assert all(weight.grad.is_meta for weight in trainer.agent.network.parameters())


@pytest.mark.parametrize(
    ("method", "solver"),
    [(name, solver) for name in METHODS for solver in SOLVERS.get(name, ("ibp",))],
)
@pytest.mark.usefixtures("meta_adam_kernel")
def test_every_built_in_update_runs_on_the_meta_device(method, solver):
    settings = {"solver": solver, "precision": "bfloat16", "l1_decay": 0.01, "envs": 1}
    init = plan_run(make_config("Pong"), None, None, None).create_initial_agent()
    config = make_config("Pong", method, init=init, robust_batch=8, pgd_steps=1, **settings)
    update_on_meta_device(config, init=init)


def test_the_meta_device_detects_a_host_read():
    with pytest.raises(RuntimeError, match="meta"):
        update_on_meta_device(make_config(), lambda batch: batch.td_loss() * batch.q.max().item())


def test_a_loss_may_read_tensors_and_branch_on_eps(tmp_path):
    radii = []

    def compute_loss(batch):
        radii.append(batch.eps)
        return {"td": batch.td_loss(), "largest_q": batch.q.max().item() if batch.eps else 0}

    train(make_config(eps=0.1), tmp_path, loss=compute_loss)
    assert {type(eps) for eps in radii} == {float} and radii[-1] == 0.1


@pytest.mark.parametrize("thread_count", [1, 2])
def test_shards_give_the_first_and_second_derivatives_of_the_whole_batch(thread_count):
    # The first layer's bias depends on its weight through `background`.
    architecture = TINY_CNN.replace(conv=[[4, 4, 4]], background=50)
    network = make_random_agent("Pong", architecture=architecture).network.requires_grad_()
    x = network.prepare(torch.randint(256, (7, *network.obs_shape), dtype=torch.uint8))
    weights, results = list(network.parameters()), []
    with TaskPool(thread_count) as pool:
        for shard_count in (1, 3):
            q = apply_in_shards(network.function(), x, shard_count, pool)
            plain = torch.autograd.grad(q.square().sum(), weights, retain_graph=True)
            first = torch.autograd.grad(q.square().sum(), weights, create_graph=True)
            penalty = sum(gradient.square().sum() for gradient in first)
            results.append((q, plain, first, torch.autograd.grad(penalty, weights)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("max_grad_norm", [0.1, None])
def test_the_optimizer_equals_torch_adam_with_clipping(max_grad_norm):
    actual = make_random_agent("CartPole-v1").network.requires_grad_()
    expected, obs = copy.deepcopy(actual), torch.randn(8, 4)
    optimizer = Optimizer(actual, make_config(max_grad_norm=max_grad_norm, adam_eps=0.01))
    reference = torch.optim.Adam(expected.parameters(), 0.01, eps=0.01)
    for _ in range(3):
        for network in (actual, expected):
            network.zero_grad()
            network(obs).square().sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(expected.parameters(), max_grad_norm or np.inf)
        torch.testing.assert_close(optimizer.step(torch.tensor(0.01)), norm)
        reference.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("double_q", [True, False])
def test_double_q_selects_the_network_that_picks_the_next_action(double_q):
    batches = []

    def record_batch(batch):
        batches.append(batch)
        return batch.td_loss()

    config = make_config(double_q=double_q, n_step=1, target_period=10**6)
    with open_trainer(plan_run(config, None, record_batch, None)) as trainer:
        while trainer.steps < 60:
            trainer.run_iteration()
        inputs, network = trainer.draw_update_inputs(), trainer.agent.network
        sample = trainer.replay.sample(inputs.quantiles, 1.0)
        next_q = network(trainer.replay.get_observations(sample.next_indices))
        with torch.no_grad():  # The online network now prefers the target network's worse action.
            for parameter in network.layers[-1].parameters():
                parameter.neg_()
        trainer.learner._rebuild_functions()
        trainer.learner.update(inputs, lambda: None)
    next_values = next_q.amin(1) if double_q else next_q.amax(1)
    torch.testing.assert_close(batches[0].targets, sample.returns + sample.discounts * next_values)


def test_a_method_without_targets_skips_the_next_states(tmp_path, monkeypatch):
    @define_method(needs_targets=False, defaults={"robust_batch": 4})
    def shrink_q(batch):
        return batch.subsample().q.square().mean()

    monkeypatch.delattr("robust_training.learner.Learner._start_targets")
    with open_trainer(plan_run(make_config(), None, shrink_q, None)) as trainer:
        initial_weights = flatten_weights(trainer.agent)
        while trainer.updates < 3:
            trainer.run_iteration()
        assert set(trainer.replay.get_state()["priorities"]) == {0, 1}
        assert not torch.equal(flatten_weights(trainer.agent), initial_weights)
    with pytest.raises(InputError, match="needs_targets"):
        loss = define_method(needs_targets=False)(lambda batch: batch.td_loss())
        train(make_config(), tmp_path, loss=loss)


@pytest.mark.parametrize("failing_update", [10, 37])  # 37 is the last.
def test_a_diverged_state_is_never_saved(tmp_path, monkeypatch, failing_update):
    monkeypatch.setattr("robust_training.loop._MIN_SAVE_PERIOD_SECONDS", -1)
    monkeypatch.setattr("robust_training.loop._SAVE_PERIOD_SECONDS_PER_GIGABYTE", 0)
    update_numbers = iter(range(1, 100))

    def compute_loss(batch):
        return batch.td_loss() * (np.nan if next(update_numbers) == failing_update else 1)

    with pytest.raises(DivergedError, match="Lower learning_rate"):
        train(make_config(envs=8), tmp_path, loss=compute_loss)
    directory = RunDirectory(tmp_path)
    state = directory.load_state()["trainer"]
    assert state["updates"] == failing_update - 1 and not directory.is_finished
    assert all(
        np.isfinite(weight).all() for key, weight in state["network"].items() if "layers" in key
    )
    assert "nan" not in directory.curve_path.read_text()


def test_exploration_has_a_delay_a_decay_and_a_final_rate():
    schedule = {"explore_delay": 0.1, "explore_share": 0.4, "explore_end": 0.2, "explore_final": 0}
    with open_trainer(plan_run(make_config(steps=100, **schedule), None, None, None)) as trainer:
        rates = []
        for trainer.steps in (0, 10, 30, 50, 75, 100):
            rates.append(trainer.exploration)
    assert rates == pytest.approx([1, 1, 0.6, 0.2, 0.1, 0])
