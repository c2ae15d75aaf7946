"""DQN training with robust losses: settings, recipes, methods and resumable runs."""

from robust_training.batch import Batch
from robust_training.config import TrainConfig
from robust_training.learner import DivergedError
from robust_training.methods import METHODS
from robust_training.parallel import TrainingJob, train_many
from robust_training.rank_distill import compute_gap_scale  # Also registers rank-distill.
from robust_training.recipe import (
    build_control_config,
    build_finetune_config,
    build_scratch_config,
    configure,
)
from robust_training.registry import Loss, Method, define_method
from robust_training.run import Run, train, train_recipe

__all__ = [
    "METHODS",
    "Batch",
    "DivergedError",
    "Loss",
    "Method",
    "Run",
    "TrainConfig",
    "TrainingJob",
    "build_control_config",
    "build_finetune_config",
    "build_scratch_config",
    "compute_gap_scale",
    "configure",
    "define_method",
    "train",
    "train_many",
    "train_recipe",
]
