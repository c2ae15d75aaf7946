"""Builders of model files, for the importer tests."""

import io
import zipfile

import torch


def serialize_with_torch(content, **options):
    buffer = io.BytesIO()
    torch.save(content, buffer, **options)
    return buffer.getvalue()


def build_sb3_zip(algorithm_name="DQN", game="CartPole-v1", **policy_kwargs):
    import stable_baselines3

    buffer, algorithm = io.BytesIO(), getattr(stable_baselines3, algorithm_name)
    options = {"buffer_size": 1} if algorithm_name == "DQN" else {}
    policy_kwargs = {"net_arch": [4], **policy_kwargs}
    algorithm("MlpPolicy", game, policy_kwargs=policy_kwargs, seed=0, **options).save(buffer)
    return buffer.getvalue()


def rewrite_zip(data, transform):
    """Return the zip `data` with each member replaced by `transform(name, content)`."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as destination,
    ):
        for name in source.namelist():
            destination.writestr(name, transform(name, source.read(name)))
    return buffer.getvalue()
