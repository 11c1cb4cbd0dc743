import json
import os

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.envs.registration import EnvSpec

import gym_specs as gs
from tests.helpers import ROOT

FIXTURES = ROOT / "tests/fixtures"
DATA = np.random.default_rng(0).normal(3, 2, (20_000, 2))


@pytest.mark.parametrize("name", ["standard", "min_max", "quantile"])
def test_learning_resumes_to_the_bit(name, tmp_path):
    scaler = gs.DictObservationScaler({7: gs.TupleObservationScaler([name]), "é\n": "pixel"})
    scaler.fit({7: (DATA,), "é\n": DATA}).save(tmp_path / "new" / "scaler.json")
    loaded = gs.load_scaler(tmp_path / "new" / "scaler.json")
    for each in (scaler, loaded):
        each.partial_fit({7: (DATA[:5000] * 3,), "é\n": DATA})
    assert loaded.to_config() == scaler.to_config()
    assert loaded[7, 0].count == 25_000


def test_a_file_of_version_1_opens():
    scaler = gs.load_scaler(FIXTURES / "scaler_v1.json")
    value = {"image": np.uint8([51]), "arm": ([4.0, 10.0], [5.0], "kept"), "tail": np.array([3.0])}
    result = scaler.transform_numpy(value)
    assert result["image"].tolist() == pytest.approx([0.2])
    assert [result["arm"][0].tolist(), result["arm"][1].tolist(), result["arm"][2]] == [
        [2, -5],
        [0],
        "kept",
    ]
    assert result["tail"].tolist() == [1]
    assert scaler.to_config() == json.loads((FIXTURES / "scaler_v1.json").read_text())["scaler"]


@pytest.mark.parametrize("name", ["env_spec_v1.json", "env_id_spec_v1.json"])
def test_a_stored_env_spec_opens(name):
    env = gym.make(EnvSpec.from_json((FIXTURES / name).read_text()))
    raw = gym.make("Pendulum-v1").reset(seed=0)[0]
    np.testing.assert_allclose(env.reset(seed=0)[0], (raw - [0, 0, 1]) / [1, 1, 4], rtol=1e-6)
    assert env.get_wrapper_attr("discretizer").levels[0].tolist() == [-2, -1, 2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows_opens(encoding, tmp_path):
    text = (FIXTURES / "scaler_v1.json").read_text()
    (tmp_path / "s.json").write_text(text, encoding, newline="\r\n")
    assert gs.load_scaler(tmp_path / "s.json").to_config() == json.loads(text)["scaler"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[]", "lacks"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (lambda text: text.replace('"standard"', '"os:system"'), "At 'arm/0': Unknown scaler type"),
        (lambda text: text.replace('"std": [1.0', '"std": [-1.0'), "At 'arm/0'.*not negative"),
        (lambda text: text.replace('"std": [1.0', '"std": [NaN'), "finite numbers for std"),
        (lambda text: text.replace('"std": [1.0', '"std": [true'), "std must be"),
        (lambda text: text.replace('"std": [1.0, ', '"std": ['), "but std has"),
        (lambda text: text.replace('"type"', '"kind"', 1), r"got the keys \['kind', 'params'\]"),
        (lambda text: text.replace('"eps"', '"epsilon"'), "epsilon"),
        (lambda text: text.replace('"eps"', '"std"'), "twice"),
        (lambda text: text.replace('"level_sizes": [5]', '"level_sizes": [4]'), "does not match"),
    ],
)
def test_a_bad_file_names_its_cause(change, message, tmp_path):
    text = json.dumps(json.loads((FIXTURES / "scaler_v1.json").read_text()))
    (tmp_path / "bad.json").write_text(change(text))
    with pytest.raises(ValueError, match=f"bad.json.*{message}"):
        gs.load_scaler(tmp_path / "bad.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    gs.PixelObservationScaler(100).save(tmp_path / "s.json")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        gs.PixelObservationScaler(200).save(tmp_path / "s.json")
    assert gs.load_scaler(tmp_path / "s.json").maximum == 100
    assert os.listdir(tmp_path) == ["s.json"]


def test_yaml_configuration():
    assert (
        gs.scaler_from_config(yaml.safe_load("{type: standard, params: {eps: 1e-2}}")).eps == 0.01
    )
    with pytest.raises(ValueError, match="levels deep"):
        gs.scaler_from_config(
            yaml.safe_load("&a {type: tuple, params: {observation_scalers: [*a]}}")
        )


def test_a_custom_scaler_round_trips_once_registered(tmp_path):
    class Shift(gs.ObservationScaler):
        def __init__(self, by=0.0):
            super().__init__()
            self.by = by

        @staticmethod
        def get_type():
            return "shift"

        def transform(self, x):
            return x + self.by

    gs.TupleObservationScaler([Shift(2.0)]).save(tmp_path / "s.json")
    with pytest.raises(ValueError, match="register yours"):
        gs.load_scaler(tmp_path / "s.json")
    gs.register_observation_scaler(Shift)
    assert gs.load_scaler(tmp_path / "s.json").transform_numpy((np.ones(1),))[0].tolist() == [3]
    with pytest.raises(ValueError, match="is taken"):
        gs.register_observation_scaler(type("Other", (gs.PixelObservationScaler,), {}))


def test_a_tilde_in_the_path_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    gs.PixelObservationScaler(9).save("~/s.json")
    assert (os.listdir(), gs.load_scaler("~/s.json").maximum) == (["home"], 9)


@pytest.mark.parametrize("key", ["a", 1])
def test_a_scaler_is_saved_at_any_depth_that_it_can_have(key, tmp_path):
    scaler = gs.StandardObservationScaler().fit(DATA.reshape(-1, 2, 1, 2))
    for _ in range(32):
        scaler = gs.DictObservationScaler({key: scaler})
    scaler.save(tmp_path / "s.json")
    assert gs.load_scaler(tmp_path / "s.json").to_config() == scaler.to_config()
    with pytest.raises(ValueError, match="32 levels"):
        gs.DictObservationScaler({key: scaler})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'```json\n{"format": 1}\n```', "line 1.*```json"),
        (b'{\r\n  // fitted on Monday\r\n  "format": 1}', "line 2.*// fitted on Monday"),
        ('{"é": 1}'.encode("cp1252"), "byte 0xe9 at position 2.*UTF-8"),
    ],
)
def test_a_json_error_quotes_the_faulty_text(content, message, tmp_path):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        gs.load_scaler(tmp_path / "s.json")


def test_a_file_with_elements_shared_axes_and_a_resolution_opens():
    path = FIXTURES / "scaler_v1_elements.json"
    scaler = gs.load_scaler(path)
    assert scaler.transform_numpy((0, np.full((1, 3, 2), 10)))[1].tolist() == [[[9, 2]] * 3]
    graph = gym.spaces.GraphInstance(np.array([[3.0]]), None, None)
    assert scaler.transform_numpy((1, graph))[1].nodes.item() == pytest.approx(2)
    assert scaler.to_config() == json.loads(path.read_text())["scaler"]


def test_a_save_keeps_the_permissions_and_names_the_users_path(tmp_path):
    file, scaler = tmp_path / "s.json", gs.StandardObservationScaler(0, 1)
    file.touch(0o600)
    scaler.save(file)
    assert (file.stat().st_mode & 0o777, gs.load_scaler(file).std) == (0o600, 1)
    (tmp_path / "folder.json").mkdir()
    for path in (file / "inside.json", tmp_path / "folder.json"):
        with pytest.raises(OSError, match=f"{path.name}'$") as caught:
            scaler.save(path)
        assert ".tmp" not in str(caught.value)


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a device or a pipe"):
        gs.StandardObservationScaler(0.0, 1.0).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
