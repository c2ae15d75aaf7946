"""The `diag train` command."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cli import terminal
from cli.options import (
    Changes,
    Device,
    EnvKwargs,
    Game,
    Gamma,
    InputScale,
    Json,
    Model,
    allow_local_imports,
    drop_none_values,
    parse_formats,
    parse_protocol_changes,
)
from cli.output_files import require_writable


def run_command(
    game: Game = None,
    method: Annotated[
        str | None,
        Option(
            help="vanilla (the default), sa-dqn, radial, orp, rank-distill (with --init or "
            "--recipe), or module:function for your loss."
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="Agent steps, like 500000, 5e5 or 500k.")] = None,
    init: Annotated[str | None, Option(metavar="AGENT", help="Fine-tune this agent.")] = None,
    eps: Annotated[float | None, Option(help="The final perturbation radius, like 1/255.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings.")] = None,
    recipe: Annotated[
        bool,
        Option("--recipe", help="Train a base agent and fine-tune it, as for the bundled agents."),
    ] = False,
    preset: Annotated[
        str | None, Option(help="paper: the settings and the network of the method's authors.")
    ] = None,
    seed: Annotated[int | None, Option(help="The training seed. Default: 0.")] = None,
    episodes: Annotated[int | None, Option(help="Greedy episodes that score the agent.")] = None,
    workers: Annotated[
        int | None, Option(help="Cores to use. Default in Atari: up to 4, or all with a GPU.")
    ] = None,
    device: Device = "cpu",
    gamma: Gamma = None,
    protocol: Changes = None,
    env_kwarg: EnvKwargs = None,
    model: Model = None,
    input_scale: InputScale = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Log metrics to the run's tensorboard directory.")
    ] = False,
    reference: Annotated[
        Path | None,
        Option(metavar="FILE.npz", help="Log rank concordance on this reference set of states."),
    ] = None,
    out: Annotated[Path | None, Option(help="The run directory. Default: under runs/.")] = None,
    format: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Draw the learning curve as png, pdf or svg."),
    ] = None,
    json: Json = False,
) -> None:
    """Train an agent. After an interruption, the same command resumes."""
    import diagnostics
    import robust_training
    from diagnostics.file_formats import FIGURE_FORMATS
    from diagnostics.training import save_learning_curve
    from q_agents import load_agent
    from rl_simulator import require, resolve_game

    allow_local_imports(game, method, model, ":" if config else None)
    protocol_changes = parse_protocol_changes(protocol, gamma, env_kwarg)
    import_options = drop_none_values(model=model, input_scale=input_scale)
    require(init or not import_options, "--model and --input-scale describe the file of --init.")
    formats = parse_formats(format) if format else []
    require(
        set(formats) <= set(FIGURE_FORMATS), "training has no table: --format takes png, pdf, svg."
    )
    settings = drop_none_values(steps=steps, eps=eps, final_episodes=episodes, preset=preset)
    control_command = None
    with redirect_stdout(sys.stderr), terminal.progress_bar("steps") as progress:
        options = drop_none_values(device=device, tensorboard=tensorboard, progress=progress)
        options |= {
            "workers": workers,
            "metrics": reference and diagnostics.make_reference_metrics(reference),
        }
        if recipe:
            require(game, "--recipe needs --game.")
            options["env_kwargs"] = protocol_changes.pop("env_kwargs", None)
            require(
                not (settings or protocol_changes or init or config),
                "--recipe fixes the settings. Omit it to change them, or to use --init.",
            )
            directory = require_writable(out or Path("runs", resolve_game(str(game))))
            run = robust_training.train_recipe(
                str(game), method or "vanilla", directory, seed=seed or 0, **options
            )
        else:
            base = load_agent(init, game, **import_options, **protocol_changes) if init else None
            train_config = robust_training.configure(
                game,
                method or (None if config else "vanilla"),
                init=base,
                file=config,
                seed=seed,
                protocol=protocol_changes,
                **settings,
            )
            allow_local_imports(train_config.method)
            name = train_config.method.replace(":", "-")
            directory = require_writable(out or Path("runs", train_config.protocol.game, name))
            run = robust_training.train(train_config, directory, init=base, **options)
            if init and train_config.method != "vanilla":
                control_command = _format_control_command(
                    run.path.parent, init=init, game=game, gamma=gamma, protocol=protocol,
                    env_kwarg=env_kwarg, **import_options, tensorboard=tensorboard,
                    reference=reference, workers=workers, device=device != "cpu" and device,
                )  # fmt: skip

    from cli.tables.training import format_result

    summary = diagnostics.TrainingSummary.from_run(run, control_command)
    files = [run.path, run.curve, *(save_learning_curve(run, formats) if formats else [])]
    terminal.print_result(summary.to_dict(), files, json, format_result(summary))


def _format_control_command(run_directory: Path, **options: Any) -> str:
    """Return the shell command that repeats a run with the vanilla loss.

    Args:
        run_directory: The run's directory, whose run.json holds its settings.
        options: The run's options that run.json does not hold. None and False are omitted.
    """
    if run_directory.name in ("", ".."):
        run_directory = run_directory.resolve()
    options |= {"config": run_directory / "run.json", "out": f"{run_directory}-control"}
    arguments = ["diag", "train", "--method", "vanilla"]
    for name, values in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in values if isinstance(values, list) else [values]:
            if value is not None and value is not False:
                arguments += [flag] if value is True else [flag, str(value)]
    return shlex.join(arguments)
