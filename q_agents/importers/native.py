"""Importer for qdiag's own checkpoints."""

from q_agents.agent import Agent
from q_agents.checkpoint import read_checkpoint
from q_agents.importers.model_file import ModelFile


def import_native(file: ModelFile) -> Agent | None:
    """Read a file written by `save_agent`; return None if `file` has no qdiag header."""
    return read_checkpoint(file.path, file.path.stem) if file.is_qdiag_checkpoint else None
