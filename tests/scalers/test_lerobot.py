"""Against numbers that LeRobot's own code computed: see fixtures/lerobot/write.py."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box

import gym_specs as gs
from tests.helpers import ROOT, SpaceEnv

FOLDER = ROOT / "tests/fixtures/lerobot"
TEXT = (FOLDER / "meta" / "stats.json").read_text()
RESULTS = json.loads((FOLDER / "results.json").read_text())
STATE, CAMERA = "observation.state", "observation.images.top"
JOINTS, ACTIONS = Box(-np.inf, np.inf, (4,)), Box(-100, 100, (2,))
PIXELS = np.uint8(RESULTS["given"][CAMERA])
each_kind = pytest.mark.parametrize("kind", ["standard", "min_max", "quantile"])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@each_kind
def test_state_and_action_equal_lerobots(kind):
    scaler = gs.scaler_from_lerobot(FOLDER, spaces.Dict({STATE: JOINTS}), kind)
    expected = np.array(RESULTS[kind][STATE])
    if kind != "standard":
        expected[:, 3] = -1  # Its histogram gives a constant 0 a range of 4e-14, and so -1.02.
    assert_close(scaler({STATE: torch.tensor(RESULTS["given"][STATE])})[STATE], expected)

    actions = gs.scaler_from_lerobot(FOLDER / "meta" / "stats.json", ACTIONS, kind, key="action")
    assert_close(actions.transform_numpy(RESULTS["given"]["action"]), RESULTS[kind]["action"])
    env = gs.ScaleAction(SpaceEnv(action_space=ACTIONS), actions)
    assert_close(env.action(np.full(2, 0.5)), RESULTS[kind]["action for 0.5"])


@each_kind
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("white", "dtype"), [(255, np.uint8), (255, np.float32), (1, np.float32)])
def test_a_camera_equals_lerobots_in_any_layout_and_unit(kind, channels, white, dtype, tmp_path):
    images = (np.moveaxis(PIXELS, 3, channels) / (255 / white)).astype(dtype)
    space = spaces.Dict({CAMERA: Box(0, white, images.shape[1:], dtype)})
    gs.scaler_from_lerobot(FOLDER, space, kind).save(tmp_path / "s.json")
    env = gs.ScaleObservation(SpaceEnv(space), gs.load_scaler(tmp_path / "s.json"))
    scaled = env.observation({CAMERA: images})[CAMERA]
    np.testing.assert_allclose(
        np.moveaxis(scaled, channels, 1), RESULTS[kind][CAMERA], rtol=1e-5, atol=1e-4
    )


def test_a_constant_feature_is_not_stretched():
    scaler = gs.scaler_from_lerobot(FOLDER, JOINTS, "min_max", key=STATE)
    assert_close(scaler.transform_numpy(np.float32([0, 0, 0, 0.5]))[2:], [-1.04, -0.5])


def test_keys_may_be_nested_and_short():
    top = Box(0, 255, (2, 4, 5, 3), np.uint8)
    space = spaces.Dict(
        state=JOINTS, images=spaces.Dict(top=top), timestamp=Box(0, 9, ()), n=spaces.Discrete(2)
    )
    scaler = gs.scaler_from_lerobot(FOLDER, space)
    assert (scaler["images/top"].mean.shape, scaler["timestamp"].count) == ((1, 1, 1, 3), 150)
    space = {"stat": JOINTS, "action": ACTIONS}
    with pytest.raises(ValueError, match=r"observation.state.*leave=\['stat'\]"):
        gs.scaler_from_lerobot(FOLDER, space)
    scaler = gs.scaler_from_lerobot(FOLDER, space, leave="stat")
    assert [scaler[key].get_type() for key in space] == ["identity", "standard"]


def test_statistics_of_unit_pixels_on_bytes_warn():
    scaler = gs.StandardObservationScaler([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with pytest.warns(UserWarning, match="pixels from 0 to 1"):
        gs.ScaleObservation(SpaceEnv(Box(0, 255, (4, 5, 3), np.uint8)), scaler)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_again_on_windows_reads_the_same(encoding, tmp_path):
    (tmp_path / "stats.json").write_text(TEXT, encoding, newline="\r\n")
    again, clean = (gs.scaler_from_lerobot(path, JOINTS, key=STATE) for path in (tmp_path, FOLDER))
    assert again.to_config() == clean.to_config()


@pytest.mark.parametrize(
    ("text", "space", "options", "message"),
    [
        (TEXT.replace("q01", "q05"), {STATE: JOINTS}, {"kind": "quantile"}, "only.*'q05'"),
        (TEXT, {STATE: ACTIONS}, {}, r"shape \(4,\).*shape \(2,\).*'action'"),
        (TEXT, {CAMERA: Box(0, 255, (4, 5, 1), np.uint8)}, {}, r"shape \(3, 1, 1\)"),
        (TEXT, {"joints": JOINTS}, {}, "observation.state.*joints"),
        (TEXT, JOINTS, {}, "key= must be one of.*'action'"),
        (TEXT, {STATE: JOINTS}, {"key": STATE}, "for one Box"),
        (TEXT, JOINTS, {"kind": "mean_std"}, "kind must be"),
        (TEXT.replace("150", "NaN"), {STATE: JOINTS}, {}, "finite numbers for count"),
        (f"```json\n{TEXT}\n```", {STATE: JOINTS}, {}, "line 1.*```json"),
        ('{"fps": 30}', {STATE: JOINTS}, {}, r"got the keys \['fps'\]"),
    ],
    ids=range(10),
)
def test_an_error_says_what_the_file_holds(text, space, options, message, tmp_path):
    (tmp_path / "stats.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        gs.scaler_from_lerobot(tmp_path / "stats.json", space, **options)


def test_a_folder_without_statistics(tmp_path):
    with pytest.raises(FileNotFoundError, match="meta/stats.json"):
        gs.scaler_from_lerobot(tmp_path, JOINTS, key=STATE)
