"""Importer for the state dicts of the SA_DQN family: SA_DQN, RADIAL v2 and CAR-DQN."""

from q_agents.assembly import Layer
from q_agents.importers.atari import AtariConventions
from q_agents.importers.imported_checkpoint import ImportedCheckpoint
from q_agents.importers.layer_stack import LayerStack
from q_agents.importers.layers import extract_sequentials, merge_dueling_streams
from q_agents.importers.model_file import ModelFile
from rl_simulator import InputError, require

# The first screen row of each crop. The values reproduce the released agents' observations on the
# current ALE, which renders two of these games higher on the screen.
_CROP_TOPS = {"Pong": 31, "Freeway": 21, "BankHeist": 19, "RoadRunner": 27}
_ATARI_WARNINGS = {
    "crop_top": "The crop reproduces the released agents' observations on their older ALE. For "
    "an agent trained on a current ALE, set `protocol.crop_top=N`, with "
    "N = (screen height - 168) / 2 + crop shift."
}
_RADIAL_V1_FEATURE_COUNT = 64 * 6 * 6
"""The output size of the Nature CNN's convolutions on an 80×80 frame."""


def extract_nature_cnn(file: ModelFile) -> tuple[list[Layer], bool] | None:
    """Return the layers of a CNN under this family's key names, and whether its head is dueling."""
    is_dueling = file.root_keys == {"cnn", "advantage", "value"}
    if is_dueling:
        cnn, advantage, value = extract_sequentials(file.state_dict, "cnn.", "advantage.", "value.")
        layers = cnn + merge_dueling_streams(advantage, value)
    elif file.root_keys == {"0", "2", "4", "7", "9"} and file.state_dict["0.weight"].ndim == 4:
        (layers,) = extract_sequentials(file.state_dict, "")
    else:
        return None
    require(layers and layers[0].weight.ndim == 4, "its first layer is not a convolution.")
    return layers, is_dueling


def import_sa_dqn(file: ModelFile) -> ImportedCheckpoint | None:
    """Read a single-frame CNN under this family's key names; return None for any other file."""
    if file.root_keys == {"model"} and any(
        value.shape[1:] == (_RADIAL_V1_FEATURE_COUNT,) for value in file.state_dict.values()
    ):
        raise InputError("it has the layout of RADIAL v1 (80×80 input); only v2 is supported.")
    is_nested = file.envelope == ("model_state_dict",)
    network = extract_nature_cnn(file) if is_nested or not file.envelope else None
    if network is None or network[0][0].weight.shape[1] != 1:
        return None
    layers, is_dueling = network
    atari_protocol = {
        "pixels": "grey-resize",
        "transpose": True,
        "actions": len(layers[-1].bias) - is_dueling,
        "fire_on_reset": True,
        # Only RADIAL and CAR-DQN IBP nest their weights, and in neither is a life loss terminal.
        "life_terminal": False if is_nested else None,
    }
    return ImportedCheckpoint(
        "SA_DQN-family",
        LayerStack(layers, is_dueling, input_scale=file.input_scale or 1 / 255),
        gamma=0.99,
        atari=AtariConventions(atari_protocol, _CROP_TOPS, _ATARI_WARNINGS),
    )
