"""Sweep files: grids, controls, and the errors that precede any training."""

import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.sweep.grid import count_points, expand_grid
from diagnostics.sweep.planning import plan_sweep
from rl_simulator import InputError, find_differences
from robust_training.config import LOSS_SETTINGS

HEADER = 'game = "MountainCar-v0"\nseeds = [0, 1]\n'
RADIAL = "[variants.radial]\n"


@pytest.fixture
def plan_text(tmp_path, monkeypatch):
    """Returns the plan of a sweep file's only game."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def plan(text):
        (tmp_path / "sweep.toml").write_text(text, encoding="utf-8")
        return plan_sweep(tmp_path / "sweep.toml", tmp_path / "runs").games[0]

    return plan


def test_a_list_is_a_grid_unless_the_setting_takes_a_list():
    settings = {
        "network": {"hidden": [64, 64], "conv": [[16, 8, 4]]},
        "protocol": {"rows": [0, 80], "env_kwargs": {"desc": ["SF", "FG"]}},
        "loss_kwargs": {"weight": [0.1, 1.0], "ranks": [[2, 3]]},
    }
    first, second = expand_grid(settings)
    assert first.settings == settings | {"loss_kwargs": {"weight": 0.1, "ranks": [2, 3]}}
    assert second.get_name("mine") == "mine-ranks=2x3-weight=1"
    networks = [p.settings["network"] for p in expand_grid({"network": {"hidden": [[8], [4, 4]]}})]
    assert networks == [{"hidden": [8]}, {"hidden": [4, 4]}]


@given(
    st.dictionaries(
        st.sampled_from("abc"), st.lists(st.integers(), min_size=1, max_size=3, unique=True)
    )
)
def test_every_grid_point_has_its_own_name_in_any_key_order(axes):
    names = [point.get_name("x") for point in expand_grid(axes)]
    assert len(set(names)) == len(names) == count_points(axes)
    assert names == [point.get_name("x") for point in expand_grid(dict(reversed(axes.items())))]


def test_each_control_differs_from_its_variant_in_the_loss_alone(plan_text):
    game = plan_text(
        HEADER
        + """
        [finetune]
        steps = "5k"
        eps = "1/50"
        [variants.radial]
        kappa = [0.5, 0.9]
        [variants.fast]
        method = ["orp", "radial"]
        learning_rate = 0.01
        [variants.new]
        method = "sa-dqn"
        scratch = true
        """
    )
    variants = {variant.name: variant for variant in game.variants}
    assert {name: variant.control for name, variant in variants.items() if variant.control} == {
        "radial-kappa=0.5": "vanilla",
        "radial-kappa=0.9": "vanilla",
        "fast-method=orp": "vanilla-for-fast-method=orp",
        "fast-method=radial": "vanilla-for-fast-method=orp",
        "new": "vanilla-for-new",
    }
    for variant in (variant for variant in game.variants if variant.control):
        control = variants[variant.control].get_config(1)
        assert (control.method, control.stage) == ("vanilla", variant.config.stage)
        assert set(find_differences(control, variant.get_config(1))) <= {"method", *LOSS_SETTINGS}
    assert (variants["new"].config.steps, variants["new"].config.eps) == (155_000, 0.02)
    assert game.settings.eps == 0.02 and len(game.runs) == 16 and len(game.base_runs) == 2


def test_a_control_does_not_depend_on_the_variant_that_needs_it(plan_text):
    first, second = (
        plan_text(f"{HEADER}[variants.{method}]\nlearning_rate = 0.01\neps = {eps}").variants[0]
        for method, eps in (("radial", 0.01), ("orp", 0.02))
    )
    assert (first.directory_name, first.config) == (second.directory_name, second.config)


def test_a_grid_in_finetune_also_expands_the_control(plan_text):
    game = plan_text(f"{HEADER}[finetune]\nsteps = [1000, 2000]\n{RADIAL}")
    assert [(variant.name, variant.control) for variant in game.variants] == [
        ("vanilla-steps=1000", None),
        ("vanilla-steps=2000", None),
        ("radial-steps=1000", "vanilla-steps=1000"),
        ("radial-steps=2000", "vanilla-steps=2000"),
    ]


def test_a_ram_id_applies_to_every_run(plan_text):
    header = 'game = "ALE/Pong-ram-v5"\nseeds = [0]\nuse_bundled = true\n'
    game = plan_text(f"{header}{RADIAL}[variants.orp]\nscratch = true")
    runs = [*game.base_runs, *game.runs]
    assert {run.variant.config.protocol.obs_type for run in runs} == {"ram"} and len(runs) == 5
    assert not any(run.is_bundled for run in runs)


def test_a_variant_name_cannot_leave_the_runs_directory(plan_text, tmp_path):
    names = ("../../up", "a/b", "a_b", "..")
    tables = "".join(f'[variants."{name}"]\nmethod = "radial"\n' for name in names)
    directories = [run.directory.resolve() for run in plan_text(HEADER + tables).runs]
    assert len(set(directories)) == 10
    assert {path.parents[1] for path in directories} == {(tmp_path / "runs").resolve()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{HEADER}sedes = [1]\n{RADIAL}", "'sedes'. Did you mean seeds?"),
        (f"{HEADER}steps = 5\n{RADIAL}", "belongs in [base], [finetune] or a variant"),
        (f"{HEADER}{RADIAL}kapa = 1", "[variants.radial]: unknown key 'kapa'. Did you mean kappa?"),
        (f"{HEADER}{RADIAL}[measure]\nepisode = 1", "Did you mean episodes?"),
        (f"{HEADER}{RADIAL}[measure]\nomega = [50]", "Did you mean 0.5?"),
        (f"{HEADER}{RADIAL}[measure.protocol]\nstiky = 1", "[measure]: unknown key 'stiky'"),
        (f"{HEADER}{RADIAL}[base.network]\nhiden = [4]", "[base]: network: unknown key 'hiden'"),
        (f"{HEADER}{RADIAL}loss_kwargs = {{ weight = 1 }}", "loss_kwargs do not match"),
        (f"{HEADER}{RADIAL}kappa = []", "is empty"),
        (f"{HEADER}{RADIAL}kappa = [0.5, 0.50]", "occurs twice"),
        (f"{HEADER}{RADIAL}control = 'vanila'", "Did you mean vanilla?"),
        (f"{HEADER}{RADIAL}seed = 3", "Use the top-level key 'seeds'"),
        (f"{HEADER}[variants.mine]\nmethod = 'absent:loss'", "cannot find the loss 'absent:loss'"),
        (f"{HEADER}[variants.mine]", "unknown method 'mine'"),
        (f"{HEADER}[variants.base]\nmethod = 'orp'", "reserved"),
        (f"{HEADER}[variants.vanilla]\nsteps = 5", "vanilla is the control"),
        (f"{HEADER}{RADIAL}[base]\nsteps = [1, 2]", "steps cannot be a grid"),
        (f"{HEADER}{RADIAL}[base]\ninit = 'vanilla'\nsteps = 5", "remove steps"),
        (f"{HEADER}{RADIAL}[base]\ninit = 'absent.zip'", "absent.zip"),
        (f"{HEADER}{RADIAL}scratch = true\n[base]\ninit = 'vanilla'", "not an init"),
        (HEADER, "'variants' is missing"),
        (f'game = "MountainCar-v0"\nseeds = 3\n{RADIAL}', "a list such as [0, 1, 2]"),
        (f'game = "MountainCar-v0"\nseeds = [1, 1]\n{RADIAL}', "a seed twice"),
        (f'game = ["Pong", "pong"]\nseeds = [0]\n{RADIAL}', "a game is listed twice"),
        (f'game = "toys:Ring-v0"\nseeds = [0]\n{RADIAL}', "set min_score"),
        (
            HEADER + RADIAL + "".join(f"{key} = {[*range(1000)]}\n" for key in LOSS_SETTINGS[:3]),
            "2,000,000,002 runs",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_an_invalid_file_is_refused_before_anything_is_written(plan_text, tmp_path, text, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        plan_text(text)
    assert not (tmp_path / "runs").exists()


def test_the_paper_sweep_has_the_authors_scale_and_a_control_for_each_method(tmp_path):
    plan = plan_sweep(Path(__file__).parents[2] / "examples/counterfactuality_paper.toml", tmp_path)
    assert [game.settings.game for game in plan.games] == ["BankHeist", "RoadRunner", "Freeway"]
    for game in plan.games:
        steps = {variant.name: variant.config.steps for variant in game.variants}
        assert game.base.config.steps == steps["sa-dqn"] == steps["vanilla-for-sa-dqn"] == 6_000_000
        assert steps["radial"] == steps["orp"] == 4_500_000
