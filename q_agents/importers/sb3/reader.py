"""Stable-Baselines3 DQN and sb3-contrib QR-DQN zips. No code in their pickled fields is run."""

import base64
import json
import re
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from q_agents.assembly import Layer
from q_agents.importers.atari import LIFE_RESET_PROTOCOL, AtariConventions
from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.layer_stack import ACTIVATIONS, LayerStack
from q_agents.importers.layers import extract_sequentials
from q_agents.importers.model_file import ModelFile
from q_agents.importers.sb3.observations import ObservationRecord
from q_agents.importers.sb3.pickles import decode_array, parse_pickle
from q_agents.importers.sb3.vec_normalize import find_statistics, read_statistics
from q_agents.importers.sb3.zoo import read_zoo_run
from q_agents.importers.torch_files import load_torch_dict, read_member
from rl_simulator import InputError, require

_MAX_JSON_BYTES = 64 * 2**20
_NETWORK_NAMES = {
    "stable_baselines3.dqn.policies": "q_net",
    "sb3_contrib.qrdqn.policies": "quantile_net",
}
_FEATURE_EXTRACTORS = ("torch_layers.NatureCNN'", "torch_layers.FlattenExtractor'")
_LIVE_MODEL_HINT = "Load it with Stable-Baselines3, and pass the model to load_agent in Python."
SB3_ATARI_FIELDS = {**LIFE_RESET_PROTOCOL, "pixels": "grey-resize", "stack_fill": "zeros"}
# Gym 0.20 replaced atari-py with ale-py, and Stable-Baselines3 first required that in 1.5.
_FIRST_ALE_PY_GYM, _FIRST_ALE_PY_SB3 = (0, 20), (1, 5)
_FIRST_ALE_PY_TIMESTAMP = datetime(2021, 9, 14, tzinfo=UTC).timestamp()


def import_sb3(file: ModelFile) -> ImportedCheckpoint | None:
    """Read a Stable-Baselines3 zip; return None for any other file."""
    if not file.is_sb3_zip:
        return None
    with zipfile.ZipFile(file.path) as archive:
        data = json.loads(read_member(archive, "data", _MAX_JSON_BYTES))
        network_name = _get_network_name(data)
        state_dict = load_torch_dict(read_member(archive, "policy.pth"))
        atari = AtariConventions(SB3_ATARI_FIELDS, uses_atari_py=_uses_atari_py(archive, data))
    stack = _read_layers(data, state_dict, network_name)
    run = read_zoo_run(file.path, file.game)
    statistics_path = find_statistics(file.path, run.directories)
    require(
        statistics_path or not run.normalizes,
        "its Zoo run sets 'normalize', and its VecNormalize statistics are missing: put "
        "vecnormalize.pkl beside the zip.",
    )
    statistics = read_statistics(statistics_path) if statistics_path else None
    if statistics:
        stack = replace(stack, layers=statistics.fold_into(stack.layers))
    observations = _read_observation_record(data)
    observations.check_normalization(statistics)
    return ImportedCheckpoint(
        "Stable-Baselines3" if network_name == "q_net" else "sb3-contrib QR-DQN",
        stack,
        data.get("gamma"),
        atari,
        steps=int(data.get("num_timesteps", 0)),
        game=run.game,
        env_kwargs=run.env_kwargs,
        reward_limit=statistics.reward_limit if statistics else None,
        observations=observations,
    )


def _read_layers(data: dict[str, Any], state_dict: dict[str, Any], name: str) -> LayerStack:
    """Return the layers of the online network `name`, with the policy's activation and scaling."""
    policy_kwargs = data.get("policy_kwargs", {})
    extractor_class = str(policy_kwargs.get("features_extractor_class", _FEATURE_EXTRACTORS[0]))
    require(
        any(expected in extractor_class for expected in _FEATURE_EXTRACTORS),
        f"it has the feature extractor {extractor_class:.80}. {_LIVE_MODEL_HINT}",
    )
    activation_class = str(
        policy_kwargs.get("activation_fn", "<class 'torch.nn.modules.activation.ReLU'>")
    )
    match = re.fullmatch(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>", activation_class)
    if not match or match[1] not in ACTIVATIONS:
        raise InputError(f"it has the activation {activation_class:.80}. {_LIVE_MODEL_HINT}")
    online = {key: x for key, x in state_dict.items() if not key.startswith(f"{name}_target.")}
    extractor = f"{name}.features_extractor."
    cnn, linear, mlp = extract_sequentials(
        online, f"{extractor}cnn.", f"{extractor}linear.", f"{name}.{name}."
    )
    is_image = data["observation_space"].get("dtype") == "uint8" and len(_get_shape(data)) == 3
    require(cnn or not is_image, f"it is an MlpPolicy on images. {_LIVE_MODEL_HINT}")
    if name == "quantile_net":  # Q is the mean of the quantiles, which folds into the last layer.
        action_count = int(data["action_space"]["n"])
        mlp[-1] = Layer(*(part.unflatten(0, (-1, action_count)).mean(0) for part in mlp[-1]))
    is_scaled = cnn and str(policy_kwargs.get("normalize_images", True)) == "True"
    return LayerStack(
        cnn + linear + mlp,
        input_scale=1 / 255 if is_scaled else 1,
        activation=match[1],
        activation_count=len(mlp) - 1,
    )


def _get_shape(data: dict[str, Any]) -> tuple[int, ...]:
    space = data["observation_space"]
    shape = space.get("_shape", space.get("shape"))
    return tuple(shape) if isinstance(shape, list) else ()


def _uses_atari_py(archive: zipfile.ZipFile, data: dict[str, Any]) -> bool:
    """Return whether the model dates from atari-py, by its training time or library versions.

    `start_time` survives loading and saving under newer libraries, and the versions do not. Recent
    files store it in nanoseconds, which is also past the threshold.
    """
    if 0 < (data.get("start_time") or 0) < _FIRST_ALE_PY_TIMESTAMP:
        return True
    if "gymnasium" in data["observation_space"][":type:"]:
        return False
    for member, pattern, first_version in (
        ("system_info.txt", rb"Gym: (\d+)\.(\d+)", _FIRST_ALE_PY_GYM),
        ("_stable_baselines3_version", rb"(\d+)\.(\d+)", _FIRST_ALE_PY_SB3),
    ):
        text = read_member(archive, member, 2**20) if member in archive.namelist() else b""
        if match := re.search(pattern, text):
            return (int(match[1]), int(match[2])) < first_version
    return False


def _read_observation_record(data: dict[str, Any]) -> ObservationRecord:
    """Collect the observation bounds and the last training observations from the zip's `data`."""

    def read_array(key: str, attribute: str | None = None) -> np.ndarray | None:
        try:
            node = parse_pickle(base64.b64decode(data[key][":serialized:"]))
            return decode_array(node.state[attribute] if attribute else node).ravel()
        except (KeyError, TypeError, ValueError, AttributeError):
            return None  # An untrained model has no observations, and only a Box has bounds.

    return ObservationRecord(
        low=read_array("observation_space", "low"),
        high=read_array("observation_space", "high"),
        last_input=read_array("_last_obs"),
        last_raw=read_array("_last_original_obs"),
        from_gymnasium="gymnasium" in data["observation_space"][":type:"],
        shape=_get_shape(data),
    )


def _get_network_name(data: dict[str, Any]) -> str:
    require(
        "discrete.Discrete" in data["action_space"][":type:"],
        "its action space is continuous or compound, and a Q-function needs discrete actions.",
    )
    module = data["policy_class"]["__module__"]
    if module not in _NETWORK_NAMES:
        raise InputError(
            f"its policy is from {module!r:.80}, as in PPO or A2C or a policy of your own; "
            "only the DQN and QR-DQN policies can be read from a zip."
        )
    return _NETWORK_NAMES[module]
