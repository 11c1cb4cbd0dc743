import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from torch import nn

import gym_specs as gs
from gym_specs import _tree, sb3
from gym_specs.agent import load_agent
from gym_specs.pipeline.padding import padding_pipeline
from tests.agent_helpers import needs_onnx
from tests.strategies import examples
from tests.varying import (
    GRAPH,
    ROW,
    Replay,
    graph_of,
    observations_of,
    shown,
    small_ppo,
    varying_spaces,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:observation.*Say which")]
WIDE = spaces.Box(-1000, 1000, (3,))


def one_round(spec):
    """More would only take longer to trace."""
    return sb3.GraphEncoder(spec, rounds=1)


def sensitive_model(env, scaler=None, **options):
    """Its actions are numbers of ordinary size, so that any wrong feature shows."""
    model = small_ppo(env, scaler, **options)
    nn.init.normal_(model.policy.action_net.weight)
    return model


def assert_acts_as_the_model(agent, model, env, values):
    for value in values:
        expected = model.predict(shown(env, value), deterministic=True)[0]
        np.testing.assert_allclose(agent(value), expected, rtol=1e-3, atol=1e-4)


@needs_onnx
@examples(3)
@given(
    space=varying_spaces.filter(lambda space: len(list(gs.from_space(space)._descendants())) < 5)
)
@pytest.mark.long
def test_drawn_spaces_export(space, tmp_path_factory):
    values, max_length = observations_of(space, 3)
    env = sb3.adapt(Replay(space, values, WIDE), max_length=max_length)
    model, path = sensitive_model(env), tmp_path_factory.mktemp("agents") / "agent.onnx"
    sb3.export_agent(model, path)
    assert_acts_as_the_model(load_agent(path), model, env, values)


JOB = spaces.Dict(
    size=spaces.Box(1, 50, (), np.int64), kind=spaces.Discrete(2, start=3), name=spaces.Text(2)
)
SHOP = spaces.Dict(
    jobs=spaces.Sequence(JOB),
    net=spaces.Graph(ROW, spaces.Box(0, 9, (1,))),
    tool=spaces.OneOf([spaces.Box(0, 255, (3, 4, 3), np.uint8), spaces.Discrete(2)]),
)
SHOPS = [
    {"jobs": (), "net": graph_of([[10, 20]]), "tool": (1, 1)},
    {
        "jobs": ({"size": 40, "kind": 4, "name": "ab"}, {"size": 2, "kind": 3, "name": "c"}),
        "net": graph_of([[5, 60], [-70, 8], [1, 1]], [[0, 1], [2, 1], [2, 1]], [[1], [8], [3]]),
        "tool": (0, np.full((3, 4, 3), 200, np.uint8)),
    },
]


@pytest.mark.long
def test_onnx_scales_elements_inside_the_file_and_ignores_the_padding(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    scaled = gs.ScaleObservation(Replay(SHOP, SHOPS, WIDE), elements=True)
    env = sb3.adapt(scaled, max_length={"jobs": 3, "net": (4, 5)})
    model, path = sensitive_model(env, encoders={"net": one_round}), tmp_path / "agent.onnx"
    sb3.export_agent(model, path)
    agent = load_agent(path)
    assert_acts_as_the_model(agent, model, env, SHOPS)
    assert agent.observation_space == SHOP
    with pytest.raises(ValueError, match="At 'jobs': Got 4 elements"):
        agent({**SHOPS[1], "jobs": SHOPS[1]["jobs"] * 2})

    pads = padding_pipeline(gs.from_space(SHOP), {"jobs": 3, "net": (4, 5)}, 256).steps[0]
    padded = [pads.encode(value) for value in SHOPS]
    inputs = {
        _tree.text(("observation", *path)): np.stack([_tree.get(row, path) for row in padded])
        for path, _ in _tree.leaves(padded[0])
    }
    assert inputs["observation/jobs/elements/size"].tolist() == [[1, 1, 1], [40, 2, 1]]
    assert inputs["observation/jobs/elements/kind"].tolist() == [[3, 3, 3], [4, 3, 3]]
    for leaf, mask, junk in [
        ("jobs/elements/kind", "jobs/mask", 0),
        ("net/nodes", "net/node_mask", np.nan),
        ("net/edge_links", "net/edge_mask", -99),
    ]:
        inputs[f"observation/{leaf}"][~inputs[f"observation/{mask}"]] = junk
    (actions,) = onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_allclose(actions, [agent(value) for value in SHOPS], atol=1e-5)


@pytest.mark.long
def test_onnx_takes_a_level_inside_a_level(tmp_path):
    pytest.importorskip("onnxruntime")
    space = spaces.Sequence(spaces.OneOf([spaces.Sequence(ROW), spaces.Discrete(2)]))
    rows = np.float32([[10, 20], [-70, 8]])
    values = [(), ((0, ()),), ((1, 1), (0, tuple(rows))), ((0, tuple(rows[::-1])), (1, 0))]
    env = sb3.adapt(Replay(space, values, WIDE), max_length={"": 3, "0": 2})
    model = sensitive_model(env, "auto")
    sb3.export_agent(model, tmp_path / "agent.onnx")
    agent = load_agent(tmp_path / "agent.onnx")
    assert_acts_as_the_model(agent, model, env, values)
    assert len({agent(value).tobytes() for value in values}) == 4


@needs_onnx
def test_an_agent_selects_a_node_with_the_policys_scaler(tmp_path):
    rng = np.random.default_rng(0)
    graphs = [graph_of(rng.uniform(-99, 99, (n, 2)), [[0, n - 1]]) for n in (1, 2, 3, 4, 4, 4)]
    env = Replay(GRAPH, graphs, spaces.Discrete(4, start=10))
    env = sb3.adapt(env, max_length=4, selects="")
    encoders = {"": one_round}
    torch.manual_seed(0)
    model = small_ppo(env, "auto", policy=sb3.SpecPolicy, encoders=encoders)
    sb3.export_agent(model, tmp_path / "agent.onnx")
    actions = list(map(load_agent(tmp_path / "agent.onnx"), graphs))
    assert actions == [10 + model.predict(shown(env, g), deterministic=True)[0] for g in graphs]
    assert len(set(actions)) > 1
