"""Traces and exports give the eager result."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from torch import nn

import gym_specs as gs
from gym_specs.stack import read
from tests.helpers import SpaceEnv, acting

RNG = np.random.default_rng(0)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]


def values(count):
    numbers = torch.tensor(RNG.normal(1000, 3, (count, 2)), dtype=torch.float32)
    return numbers, torch.tensor(RNG.integers(0, 256, (count, 2, 2, 3)), dtype=torch.uint8)


class Scalers(nn.Module):
    """Every kind, in both directions, and the steps of both wrappers."""

    def __init__(self):
        super().__init__()
        numbers, images = values(50)
        learning = gs.ScaleObservation(SpaceEnv(Box(-np.inf, np.inf, (2,))))
        for row in numbers.numpy():
            learning.observation(row)
        kinds = [learning.scaler, gs.QuantileObservationScaler(clip=0.5).fit(numbers)]
        kinds += [gs.PixelObservationScaler(), gs.MinMaxObservationScaler(shared_axes=(0, 1))]
        kinds[-1].fit(images)
        self.scaler = gs.TupleObservationScaler(kinds)
        self.observations = read(learning).top.entry.observation_steps[0].steps[()]
        acts = gs.ScaleAction(acting(Box(np.int32([0, 5]), 9, dtype=np.int32)))
        self.actions = acts._pipeline.steps[0].steps[()]

    def forward(self, numbers, images):
        scaled = self.scaler((numbers, numbers, images, images))
        action = self.actions.decode(self.observations.encode(numbers))
        return *scaled, *self.scaler.reverse_transform(scaled), action


class Others(nn.Module):
    def __init__(self):
        super().__init__()
        space = spaces.Dict(n=spaces.Discrete(4, start=1), image=Box(0, 255, (2, 2, 3), np.uint8))
        self.preprocess = gs.Preprocessor(space)
        self.discretizer = gs.ActionDiscretizer(Box(990, 1010, (2,)), 7)

    def forward(self, numbers, images):
        features = self.preprocess({"n": images[:, 0, 0, 0].long() % 4 + 1, "image": images})
        index = self.discretizer.encode(numbers)
        return features["n"], features["image"], index, self.discretizer.decode(index)


@pytest.mark.parametrize("kind", [Scalers, Others])
@pytest.mark.parametrize("how", ["strict", "non-strict", "trace"])
def test_a_graph_gives_the_eager_result(kind, how):
    module, example, x = kind(), values(3), values(5)
    if how == "trace":
        graph = torch.jit.trace(module, example)
    else:
        shapes = [{0: torch.export.Dim("batch")}] * 2
        program = torch.export.export(
            module, example, dynamic_shapes=shapes, strict=how == "strict"
        )
        graph = program.module()
    torch.testing.assert_close(graph(*x), module(*x))


def test_onnx_gives_the_eager_result(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    module, shapes = Scalers().eval(), [{0: torch.export.Dim("batch")}] * 2
    torch.onnx.export(module, values(3), tmp_path / "s.onnx", dynamic_shapes=shapes, dynamo=True)
    numbers, images = values(5)
    session = runtime.InferenceSession(tmp_path / "s.onnx", providers=["CPUExecutionProvider"])
    results = session.run(None, {"numbers": numbers.numpy(), "images": images.numpy()})
    torch.testing.assert_close(tuple(map(torch.tensor, results)), module(numbers, images))


def test_an_export_sees_a_write_into_the_buffers():
    scaler, x = gs.StandardObservationScaler([0.0], [1.0], eps=0), torch.ones(2, 1)
    scaler.mean.fill_(5)
    assert torch.export.export(scaler, (x,)).module()(x).tolist() == [[-4], [-4]]
