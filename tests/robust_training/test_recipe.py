"""Every setting reaches the run, or is refused before training."""

import pytest
from toys import make_random_agent
from training_helpers import make_config

from rl_simulator import InputError
from robust_training import configure, train


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    text = 'game = "Pong"\nmethod = "SA_DQN"\nsteps = 1e5\neps = "3/255"\n[protocol]\nstack = 4\n'
    (tmp_path / "plain.toml").write_text(text)
    (tmp_path / "windows.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    config = configure(file=tmp_path / "windows.toml", seed=7)
    assert config == configure(file=tmp_path / "plain.toml", seed=7)
    assert (config.method, config.steps, config.eps, config.seed) == ("sa-dqn", 10**5, 3 / 255, 7)
    assert (config.protocol.stack, config.robust_batch) == (4, 32)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"learning_rat = 0.1", "unknown key 'learning_rat'. Did you mean learning_rate"),
        (b"batch_size = -1", "bad value -1 for 'batch_size'"),
        (b"batch_size = true", "batch_size: must not be a boolean"),
        (b"[network]\nhiden = [1]", "unknown key 'hiden'. Did you mean hidden"),
        (b"[protocol]\ngamma = 2", "'gamma'"),
        (b"[protocol]\ngame = 'Acrobot-v1'", "game"),
        (b"[radial]\nkapa = 1", "unknown key 'kapa'"),
        (b"protocol = 1", "must be a table"),
        (b"steps = ", "not valid TOML"),
        ("steps = 5".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_invalid_settings_file_is_reported(tmp_path, content, cause):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        configure("CartPole-v1", file=tmp_path / "bad.toml")


def test_init_must_reach_both_configure_and_train(tmp_path):
    base = make_random_agent("CartPole-v1")
    with pytest.raises(InputError, match="pass init to train"):
        train(make_config(init=base).replace(seed=1), tmp_path / "run")
    with pytest.raises(InputError, match="pass init to configure"):
        train(make_config(), tmp_path / "run", init=base)
    with pytest.raises(InputError, match="another network or game"):
        train(make_config(init=base), tmp_path / "run", init=make_random_agent("MountainCar-v0"))
    assert not list(tmp_path.iterdir())
    train(make_config(init=base, steps=30), tmp_path, init=base)
    with pytest.raises(InputError, match="`init`"):
        configure(file=tmp_path / "run.json")


def test_a_replaced_method_gets_its_defaults(tmp_path):
    run = train(make_config(steps=60).replace(method="radial"), tmp_path)
    assert run.agent.provenance["settings"]["kappa"] == 0.8


def test_none_disables_a_setting_of_the_recipe():
    assert configure("BankHeist", "radial", seed=None).idle_limit == 1000
    config = configure("BankHeist", "radial", idle_limit=None, robust_batch=None)
    assert (config.idle_limit, config.robust_batch) == (None, None)


def test_a_setting_that_the_method_ignores_is_logged(caplog):
    configure("CartPole-v1", "orp", robust_batch=8, kappa=0.5)
    assert "orp does not use robust_batch." in caplog.text


@pytest.mark.parametrize("key", ["final_episodes", "candidate_episodes"])
def test_too_many_episodes_are_refused(key):
    with pytest.raises(InputError, match=key):
        make_config(**{key: 10**9})
