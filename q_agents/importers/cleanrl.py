"""Importer for the files that CleanRL's dqn.py, dqn_atari.py, c51.py and c51_atari.py save."""

from q_agents.importers.atari import LIFE_RESET_PROTOCOL, AtariConventions
from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.layer_stack import LayerStack
from q_agents.importers.layers import extract_sequentials, validate_state_dict
from q_agents.importers.model_file import ModelFile

_ATARI_WARNINGS = {
    "pixels": "CleanRL pins Gymnasium 0.29, which uses OpenCV's greyscale conversion. For a "
    "script ported to Gymnasium 1.x, whose conversion differs, set `protocol.pixels=resize-luma`."
}
_MLP_HIDDEN_SIZES = [120, 84]


def import_cleanrl(file: ModelFile) -> ImportedCheckpoint | None:
    """Read a DQN or C51 model in CleanRL's layout; return None for any other file."""
    is_c51 = file.root_keys == {"network", "atoms"}
    is_dqn = file.root_keys == {"network"} and file.envelope in ((), ("model_state_dict",))
    if not is_c51 and not is_dqn:
        return None
    state_dict = dict(file.state_dict)
    validate_state_dict(state_dict)
    is_cnn = any(tensor.ndim == 4 for tensor in state_dict.values())
    hidden_sizes = [len(tensor) for tensor in state_dict.values() if tensor.ndim == 2][:-1]
    is_named = file.path.suffix == ".cleanrl_model"
    if not (is_c51 or is_cnn or is_named or hidden_sizes == _MLP_HIDDEN_SIZES):
        return None  # Hand-written MLPs also use the name `network`.
    atoms = state_dict.pop("atoms").float().flatten() if is_c51 else None
    (layers,) = extract_sequentials(state_dict, "network.")
    args = file.content.get("args", {}) if file.envelope == ("model_weights",) else {}
    return ImportedCheckpoint(
        "CleanRL C51" if is_c51 else "CleanRL",
        LayerStack(layers, input_scale=file.input_scale or (1 / 255 if is_cnn else 1), atoms=atoms),
        gamma=args.get("gamma"),
        atari=AtariConventions(
            {**LIFE_RESET_PROTOCOL, "pixels": "resize-grey"}, warnings=_ATARI_WARNINGS
        ),
        steps=int(args.get("total_timesteps", 0)),
        game=args.get("env_id"),
    )
