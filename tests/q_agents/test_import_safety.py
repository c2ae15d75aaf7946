"""Loading legacy, GPU-saved, corrupt, unsupported and oversized files."""

import http.server
import json
import os
import subprocess
import sys
import threading
from collections import OrderedDict

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from model_files import build_sb3_zip, rewrite_zip, serialize_with_torch
from toys import make_random_agent

from q_agents import load_agent, save_agent
from rl_simulator import InputError

GAME = "CartPole-v1"
OBS = np.float32([[1, 2, 3, 4]])
STATE_DICT = {"network.0.weight": torch.eye(2, 4), "network.0.bias": torch.ones(2)}


class CustomObject:
    pass


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model"

    def write_and_load(data, game=GAME, **changes):
        path.write_bytes(data)
        return load_agent(path, game, **changes)

    return write_and_load


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    native_file = save_agent(
        make_random_agent(GAME), tmp_path_factory.mktemp("native_file") / "a"
    ).read_bytes()
    return [
        native_file,
        serialize_with_torch(STATE_DICT),
        serialize_with_torch(STATE_DICT, _use_new_zipfile_serialization=False),
        build_sb3_zip(),
    ]


def test_a_checkpoint_keeps_weights_protocol_and_provenance(tmp_path):
    agent = make_random_agent("Pong", stack=2, sticky=0.25)
    agent.provenance["note"] = "ε"
    loaded = load_agent(save_agent(agent, tmp_path / "a.safetensors"))
    assert (loaded.fingerprint(), loaded.protocol, loaded.provenance) == (
        agent.fingerprint(),
        agent.protocol,
        {"note": "ε"},
    )


def test_legacy_and_gpu_files_load(load_bytes):
    legacy = serialize_with_torch(STATE_DICT, _use_new_zipfile_serialization=False)
    on_gpu = legacy.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
    assert on_gpu != legacy
    for data in (legacy, on_gpu):
        assert load_bytes(data).q_values(OBS).tolist() == [[2, 3]]


@pytest.mark.parametrize("module", [b"numpy._core", b"numpy.core"])
def test_numpy_scalars_beside_the_weights_load(load_bytes, module):
    content = serialize_with_torch({"model_state_dict": STATE_DICT, "rate": np.float64(0.1)})
    assert (
        load_bytes(rewrite_zip(content, lambda _, data: data.replace(b"numpy._core", module)))
        .q_values(OBS)
        .any()
    )


def test_undecodable_pickled_fields_of_a_zip_are_skipped(load_bytes):
    def corrupt_member(name, data):
        if name != "data":
            return data if name == "policy.pth" else b"not a torch file"
        fields = json.loads(data)
        for value in fields.values():
            if isinstance(value, dict) and ":serialized:" in value:
                value[":serialized:"] = "not a pickle"
        return json.dumps(fields)

    assert (
        load_bytes(rewrite_zip(build_sb3_zip(), corrupt_member)).fingerprint()
        == load_bytes(build_sb3_zip()).fingerprint()
    )


def test_importing_needs_no_other_library(tmp_path):
    (tmp_path / "model.zip").write_bytes(build_sb3_zip())
    script = f"""if True:
        import sys
        sys.modules["stable_baselines3"] = sys.modules["gym"] = None
        from q_agents import load_agent
        print(load_agent("model.zip", "{GAME}").protocol.gamma)"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "0.99\n"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]


def build_oversized_zip():
    """A zip that declares a member of 2 GiB."""
    data = bytearray(build_sb3_zip())
    entry = data.rindex(b"policy.pth") - 46
    data[entry + 24 : entry + 28] = (2**31).to_bytes(4, "little")
    return bytes(data)


INVALID_FILES = {
    "is empty": lambda: b"",
    "not a qdiag, torch or Stable": lambda: b"hello, this is some text",
    "truncated or corrupt": lambda: build_sb3_zip()[:2000],
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "Flax": lambda: b"\x81\xa6params\x85",
    "PPO": lambda: build_sb3_zip("PPO"),
    "continuous": lambda: build_sb3_zip("PPO", "Pendulum-v1"),
    "has the activation .*PReLU": lambda: build_sb3_zip(activation_fn=torch.nn.PReLU),
    "input size 6 does not match observation size 4 of CartPole-v1": lambda: build_sb3_zip(
        game="Acrobot-v1"
    ),
    "contains no state dict": lambda: serialize_with_torch({"step": 5}),
    "RADIAL v1": lambda: serialize_with_torch({"model.7.weight": torch.ones(2, 2304)}),
    "policy without its settings": lambda: serialize_with_torch(
        {"q_net.q_net.0.weight": torch.eye(2, 4)}
    ),
    "not finite": lambda: serialize_with_torch(
        STATE_DICT | {"network.0.bias": torch.tensor([1, torch.nan])}
    ),
    "entry 'network.scale' belongs to no": lambda: serialize_with_torch(
        STATE_DICT | {"network.scale": torch.ones(1)}
    ),
    "has 3 actions": lambda: serialize_with_torch(
        {"network.0.weight": torch.eye(3, 4), "network.0.bias": torch.ones(3)}
    ),
    "object 'test_import_safety.CustomObject'": lambda: serialize_with_torch(
        STATE_DICT | {"extra": CustomObject()}
    ),
    "object '.*bytearray'": lambda: serialize_with_torch(STATE_DICT | {"extra": bytearray(3)}),
    "weights exceed the limit": lambda: serialize_with_torch(
        STATE_DICT | {"network.2.weight": torch.ones(1).expand(10**6, 10**6)}
    ),
    "decompresses past the limit of 512 MiB": build_oversized_zip,
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_an_invalid_file_raises_a_one_line_error(load_bytes, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load_bytes(INVALID_FILES[cause]())
    assert "\n" not in str(caught.value)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(InputError, match="larger than the limit"):
        load_agent(tmp_path / "huge", GAME)


def test_a_missing_game_a_different_game_and_a_newer_format_are_rejected(load_bytes, valid_files):
    with pytest.raises(InputError, match="pass `game`"):
        load_bytes(serialize_with_torch(STATE_DICT), game=None)
    with pytest.raises(InputError, match="trained on CartPole-v1, not Pong"):
        load_bytes(valid_files[0], game="Pong")
    with pytest.raises(InputError, match="format 9"):
        load_bytes(valid_files[0].replace(b'format\\": 1', b'format\\": 9'))


@settings(max_examples=200)
@given(st.integers(0, 3), st.floats(0, 1), st.one_of(st.none(), st.binary(min_size=1, max_size=4)))
def test_a_truncated_or_patched_file_loads_or_raises_an_input_error(
    load_bytes, valid_files, index, fraction, patch
):
    data = valid_files[index]
    offset = int(fraction * (len(data) - 1))
    try:
        agent = load_bytes(data[:offset] + (patch + data[offset + len(patch) :] if patch else b""))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert patch and agent.reference_simulator.n_actions == agent.network.n_actions == 2


def build_zoo_files(**config):
    return {
        f"{GAME}.zip": build_sb3_zip(),
        "args.yml": yaml.dump(OrderedDict(algo="dqn", env=GAME, env_kwargs=None)).encode(),
        "config.yml": yaml.dump(OrderedDict(policy="MlpPolicy", **config)).encode(),
    }


def test_a_zoo_directory_provides_its_game_and_wrappers(tmp_path):
    def write_zoo_run(**config):
        (tmp_path / GAME).mkdir(exist_ok=True)
        (tmp_path / "best_model.zip").write_bytes(build_sb3_zip())
        for name, data in build_zoo_files(**config).items():
            (tmp_path / (GAME if name.endswith(".yml") else "") / name).write_bytes(data)
        return tmp_path

    agent = load_agent(write_zoo_run(normalize=False))
    assert (agent.protocol.game, agent.name) == (GAME, GAME)
    with pytest.raises(InputError, match="trained on CartPole-v1, not CartPole-v0"):
        load_agent(tmp_path, "CartPole-v0")
    with pytest.raises(InputError, match="sets 'normalize'"):
        load_agent(write_zoo_run(normalize=True) / f"{GAME}.zip", GAME)


def test_hugging_face_addresses_against_a_mock_server(tmp_path):
    pytest.importorskip("huggingface_hub")
    files, commit = build_zoo_files(), "a" * 40
    listing = {"id": "me/pole", "sha": commit}
    listing["siblings"] = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
    responses = {f"/me/pole/resolve/{commit}/{name}": data for name, data in files.items()}
    responses["/api/models/me/pole"] = json.dumps(listing).encode()

    class HubHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = responses.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            for key, value in {
                "Content-Length": len(body),
                "ETag": f'"{len(body)}"',
                "X-Repo-Commit": commit,
            }.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    script = """if True:
        from q_agents import load_agent
        print(load_agent("hf://me/pole").protocol.game)
        try:
            load_agent("hf://me/missing")
        except ValueError as error:
            print(error)"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        env |= {
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        try:
            out = subprocess.check_output(
                [sys.executable, "-c", script], env=os.environ | env, text=True
            )
        finally:
            server.shutdown()
    assert out.startswith(f"{GAME}\ncannot load hf://me/missing: the Hugging Face request failed")
