"""Q-networks, their bounds, the checkpoint format, importers and the bundled agents."""

from q_agents.agent import Agent, InferenceQFunction, check_device
from q_agents.bounds.certification import CertificationMethod, Certifier
from q_agents.bounds.layers import Affine, AffineReluNetwork
from q_agents.bounds.lirpa import import_auto_lirpa
from q_agents.bounds.relaxation import BoundMethod, Box, Relaxation
from q_agents.catalog import get_canonical_name, is_bundled, load_bundled_agents
from q_agents.checkpoint import read_checkpoint, save_agent
from q_agents.importers.model_file import ModelFile
from q_agents.importers.registry import register_importer
from q_agents.loading import load_agent, to_agent_list
from q_agents.networks import Architecture, QFunction, QNetwork
from q_agents.pgd import compute_margin_loss, run_pgd
from q_agents.precision import use_ieee_float32
from q_agents.wrapping.api import wrap_agent

__all__ = [
    "Affine",
    "AffineReluNetwork",
    "Agent",
    "Architecture",
    "BoundMethod",
    "Box",
    "CertificationMethod",
    "Certifier",
    "InferenceQFunction",
    "ModelFile",
    "QFunction",
    "QNetwork",
    "Relaxation",
    "check_device",
    "compute_margin_loss",
    "get_canonical_name",
    "import_auto_lirpa",
    "is_bundled",
    "load_agent",
    "load_bundled_agents",
    "read_checkpoint",
    "register_importer",
    "run_pgd",
    "save_agent",
    "to_agent_list",
    "use_ieee_float32",
    "wrap_agent",
]
