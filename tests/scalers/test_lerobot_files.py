"""Statistics as datasets really hold them: depth maps, older formats, and openpi's."""

import json
import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import gym_specs as gs
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
DEPTH = "observation.images.depth"
EPISODES = [np.random.default_rng(n).normal(n, 1 + n, (10 * n, 2)) for n in (1, 2, 7)]


def dataset(folder, **files):
    (folder / "meta").mkdir()
    for name, content in files.items():
        (folder / "meta" / f"{name}.json").write_text(json.dumps(content))
    return folder


def per_channel(channels=1, **statistics):
    return {name: [[[value]]] * channels for name, value in statistics.items()}


@pytest.mark.parametrize("shape", [(4, 4, 1), (4, 4)])
@pytest.mark.parametrize(
    ("unit", "high", "dtype", "is_stated"),
    [
        (1, 65535, np.uint16, True),
        (1, 65535, np.uint16, False),
        (1e-3, 10, np.float32, False),
        (1e-4, 10, np.float32, True),
    ],
)
def test_a_depth_map_keeps_its_units(unit, high, dtype, is_stated, shape, tmp_path):
    files = {"stats": {DEPTH: per_channel(mean=1200 * unit, std=400 * unit)}}
    if is_stated:
        files["info"] = {"features": {DEPTH: {"info": {"is_depth_map": True}}}}
    scaler = gs.scaler_from_lerobot(
        dataset(tmp_path, **files), Box(0, high, shape, dtype), key=DEPTH
    )
    np.testing.assert_allclose(scaler.transform_numpy(np.full(shape, 1600 * unit, dtype)), 1, 1e-5)


def test_a_grey_camera_is_no_depth_map(tmp_path):
    info = {"features": {"grey": {"info": {"is_depth_map": False}}}}
    folder = dataset(tmp_path, stats={"grey": per_channel(mean=0.4, std=0.2)}, info=info)
    scaler = gs.scaler_from_lerobot(folder, Box(0, 255, (4, 4, 1), np.uint8), key="grey")
    np.testing.assert_allclose(scaler.transform_numpy(np.full((4, 4, 1), 153)), 1, 1e-5)
    (folder / "meta" / "info.json").write_text("{")
    with pytest.raises(ValueError, match="info.json beside it .* damaged"):
        gs.scaler_from_lerobot(folder, Box(0, 255, (4, 4, 1), np.uint8), key="grey")


def test_a_std_too_small_for_the_quantiles_warns(tmp_path):
    folder = dataset(
        tmp_path, stats={"top": per_channel(3, mean=0.5, std=0.004, q01=0.04, q99=0.95)}
    )
    space = Box(0, 255, (4, 4, 3), np.uint8)
    with pytest.warns(UserWarning, match="0.004, is too small for its pixels"):
        scaler = gs.scaler_from_lerobot(folder, space, key="top")
    np.testing.assert_allclose(scaler.transform_numpy(np.zeros((4, 4, 3))), -125, 1e-4)
    assert gs.scaler_from_lerobot(folder, space, "quantile", key="top").built


def test_statistics_broadcast_over_leading_axes(tmp_path):
    folder = dataset(
        tmp_path, stats={"action": {"mean": [1, 2, 3], "std": [1, 2, 4], "count": [9]}}
    )
    scaler = gs.scaler_from_lerobot(folder, Box(-9, 9, (5, 3)), key="action")
    np.testing.assert_allclose(
        scaler.transform_numpy(np.full((5, 3), 5)), [[4, 1.5, 0.5]] * 5, 1e-6
    )


def episode_lines():
    def statistics(rows):
        values = {name: getattr(rows, name)(0).tolist() for name in ("min", "max", "mean", "std")}
        return {"action": {**values, "count": [len(rows)]}}

    return [
        json.dumps({"episode_index": n, "stats": statistics(e)}) for n, e in enumerate(EPISODES)
    ]


def from_lines(folder, text, kind="standard"):
    (dataset(folder) / "meta" / "episodes_stats.jsonl").write_bytes(text.encode())
    return gs.scaler_from_lerobot(folder, Box(-99, 99, (2,), np.float64), kind, key="action")


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_episodes_are_merged_by_their_counts(start, end, tmp_path):
    scaler, rows = (
        from_lines(tmp_path, start + end.join(episode_lines()) + end),
        np.vstack(EPISODES),
    )
    np.testing.assert_allclose([scaler.mean, scaler.std], [rows.mean(0), rows.std(0)])
    assert scaler.count == 100
    ranges = gs.scaler_from_lerobot(
        tmp_path, Box(-99, 99, (2,), np.float64), "min_max", key="action"
    )
    np.testing.assert_allclose([ranges.minimum, ranges.maximum], [rows.min(0), rows.max(0)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: [*lines, lines[0]], "In line 4: The episode 0 stands twice"),
        (lambda lines: [lines[0], lines[1][:50]], "In line 2: It is truncated"),
        (lambda lines: [lines[0], '{"episode_index": 1}'], "In line 2: Expected"),
        (lambda lines: [lines[0].replace("count", "n")], "has no count"),
        (lambda lines: [], "holds no episode"),
    ],
)
def test_a_bad_line_is_named(spoil, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_lines(tmp_path, "\n".join(spoil(episode_lines())))


def test_openpis_statistics(tmp_path):
    state = {"mean": [1, 2], "std": [2, 4], "q01": None, "q99": None}
    actions = {"mean": [0], "std": [1], "q01": [10], "q99": [20]}
    file = tmp_path / "norm_stats.json"
    file.write_text(json.dumps({"norm_stats": {"state": state, "actions": actions}}))
    scaler = gs.scaler_from_lerobot(tmp_path, Dict(state=Box(-9, 9, (2,))))
    assert scaler.transform_numpy({"state": [3, 4]})["state"] == pytest.approx([1, 0.5], 1e-5)
    ranges = gs.scaler_from_lerobot(file, Box(0, 30), "quantile", key="actions")
    assert ranges.reverse_transform_numpy([0]) == pytest.approx([15])
    with pytest.raises(ValueError, match=r"has only \['mean', 'std'\]"):
        gs.scaler_from_lerobot(file, Box(-9, 9, (2,)), "quantile", key="state")


def test_a_range_scaler_that_0_2_0_pickled():
    """Of the statistics min [0, 3] and max [2, 3]."""
    scaler = pickle.loads((ROOT / "tests/fixtures/lerobot/range_scaler_0_2_0.pkl").read_bytes())
    assert scaler.transform_numpy([2, 3]).tolist() == [1, -1]
    assert scaler.reverse_transform_numpy([0, 0.5]).tolist() == [1, 3]
