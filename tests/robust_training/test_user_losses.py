"""What a user's loss can receive and return, and how it is registered."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import make_random_agent
from training_helpers import flatten_weights, make_config, scale_td_loss, train_until_interrupted

from rl_simulator import InputError, require
from robust_training import METHODS, Batch, configure, define_method, train


def call_radial(batch):
    return METHODS["radial"](batch)


@define_method(extends="radial", defaults={"robust_batch": 8})
def extend_radial(batch):
    return METHODS["radial"](batch)


def distil_initial_q(batch):
    return {"td": batch.td_loss(), "drift": (batch.q - batch.initial_q).square().mean()}


def create_batch(sample_count, robust_batch):
    network, indices = make_random_agent("CartPole-v1").network, torch.arange(sample_count)
    x = indices[:, None].expand(-1, 4).float()
    config = configure("CartPole-v1", "radial", robust_batch=robust_batch)
    generator = torch.Generator().manual_seed(0)
    return Batch(
        network,
        network.function(),
        x,
        network(x),
        indices,
        indices,
        indices,
        0.1,
        config,
        generator,
    )


def test_a_loss_by_name_equals_the_same_loss_by_value(tmp_path):
    by_name = train(make_config(method="toys:doubled_td_loss"), tmp_path / "a").agent
    by_value = train(make_config(), tmp_path / "b", loss=lambda batch: 2 * batch.td_loss()).agent
    assert torch.equal(flatten_weights(by_name), flatten_weights(by_value))
    assert not torch.equal(
        flatten_weights(by_name), flatten_weights(train(make_config(), tmp_path / "c").agent)
    )


@pytest.mark.parametrize("robust_batch", [4, 10])
def test_the_subsample_is_uniform(robust_batch):
    batch, counts = create_batch(16, robust_batch), np.zeros(16)
    for _ in range(2000):
        subsample = batch.subsample()
        counts[subsample.actions] += 1
    assert counts / 2000 == pytest.approx(np.full(16, robust_batch / 16), abs=0.04)
    assert len(subsample.x) == robust_batch
    assert torch.equal(subsample.x[:, 0].long(), subsample.targets)
    assert torch.equal(subsample.q, batch.q[subsample.actions])


def test_initial_q_belongs_to_the_subsample():
    batch = create_batch(16, 4)
    batch = replace(batch, initial_network=batch.network)
    assert torch.equal(batch.initial_q, batch.q)
    subsample = batch.subsample()
    assert torch.allclose(subsample.initial_q, subsample.q, atol=1e-5)


@pytest.mark.parametrize("loss", [call_radial, lambda batch: METHODS["sa-dqn"](batch)])
def test_calling_a_built_in_loss_without_kappa_is_refused(tmp_path, loss):
    with pytest.raises(InputError, match="kappa = 0"):
        train(make_config(), tmp_path, loss=loss)
    run = train(make_config(steps=60).replace(kappa=0.5), tmp_path, loss=loss)
    assert run.agent.provenance["settings"]["kappa"] == 0.5


def test_an_extension_takes_the_settings_of_its_base(tmp_path):
    name = "test_user_losses:extend_radial"
    config = configure("BankHeist", name)
    assert (config.kappa, config.robust_batch) == (configure("BankHeist", "radial").kappa, 8)
    with pytest.raises(InputError, match="solver"):
        make_config(method=name, solver="pgd")
    expected = train(make_config(method="radial", robust_batch=8), tmp_path / "expected").agent
    by_name = train(make_config(method=name), tmp_path / "name").agent
    by_value = train(make_config(), tmp_path / "value", loss=extend_radial).agent
    assert by_name.fingerprint() == by_value.fingerprint() == expected.fingerprint()


def test_a_registered_method_has_its_own_defaults_and_validation(tmp_path, request):
    def validate_scale(config):
        require(config.loss_kwargs["scale"] > 0, "scale must be positive.")

    defaults = {"loss_kwargs": {"scale": 2}}
    define_method("scaled", defaults=defaults, validate=validate_scale)(scale_td_loss)
    request.addfinalizer(lambda: METHODS.pop("scaled"))
    run = train(make_config(method="scaled", steps=60), tmp_path)
    assert run.agent.provenance["settings"]["loss_kwargs"] == {"scale": 2}
    (tmp_path / "run.toml").write_text("[scaled.loss_kwargs]\nscale = -1.500")
    with pytest.raises(InputError, match="scale must be positive"):
        make_config(method="scaled", file=tmp_path / "run.toml")
    with pytest.raises(InputError, match="built-in"):
        define_method("radial")


@pytest.mark.parametrize(
    ("loss", "loss_kwargs", "message"),
    [
        (scale_td_loss, {"scael": 1}, "'scael'. Did you mean scale"),
        (scale_td_loss, {}, "missing .* 'scale'"),
        (None, {"scale": 1}, "vanilla"),
    ],
)
def test_loss_kwargs_are_checked_before_training(tmp_path, loss, loss_kwargs, message):
    with pytest.raises(InputError, match=message):
        train(make_config(loss_kwargs=loss_kwargs), tmp_path, loss=loss)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda batch: batch.q, r"shape \(16, 2\)"),
        (lambda batch: {"td": batch.td_loss(), "gap": None}, "term 'gap'.*NoneType"),
        (lambda batch: batch.td_loss().item(), "no gradient"),
    ],
)
def test_an_invalid_return_value_is_reported(tmp_path, loss, message):
    with pytest.raises(InputError, match=message):
        train(make_config(), tmp_path, loss=loss)


@pytest.mark.parametrize("init", [None, make_random_agent("CartPole-v1")])
def test_named_terms_and_the_initial_network_survive_a_resume(tmp_path, init):
    config, options = make_config(steps=120, init=init), {"init": init, "loss": distil_initial_q}
    train_until_interrupted(config, tmp_path / "resumed", **options)
    runs = [train(config, tmp_path / name, **options) for name in ("resumed", "uninterrupted")]
    assert torch.equal(*(flatten_weights(run.agent) for run in runs))
    resumed, expected = (list(csv.DictReader(run.curve.read_text().splitlines())) for run in runs)
    assert [row["loss_drift"] for row in resumed] == [row["loss_drift"] for row in expected]
    total, td, drift = (float(resumed[-1][key]) for key in ("loss", "loss_td", "loss_drift"))
    assert drift > 0 and total == pytest.approx(td + drift, abs=2e-6)
