import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import gym_specs as gs
from gym_specs import SpecMetadata, from_space, to_space
from tests.helpers import fields

IMAGE = spaces.Box(0, 255, (7, 7, 3), np.uint8)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([5, 5]),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.MultiBinary([2, 3]),
        spaces.MultiBinary([3]),
        spaces.Box(-0.1, 0.3, (2,), np.float16),
        spaces.Box(-0.1, 0.3, (), np.float64),
        spaces.Box(-(2**62) - 1, 2**62 + 1, (2,), np.int64),
        spaces.Box(0, 65535, (2,), np.uint16),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(0, 1, (0,)),
        spaces.Box(-np.inf, np.inf, (2,), np.int32),
        spaces.Box(-128, 127, (2,), np.int8),
        spaces.Box(np.array([-np.inf, -128]), np.array([5, np.inf]), dtype=np.int8),
        spaces.Dict([(key, spaces.Discrete(2)) for key in ["shape", "device", "a.b", 1, (1, 2)]]),
        spaces.Text(5, charset="zebra"),
        spaces.Sequence(spaces.Text(3), stack=True),
        spaces.Dict(),
        spaces.Tuple([]),
    ],
    ids=repr,
)
def test_round_trip_is_exact(space):
    before = fields(space)
    spec = from_space(space)
    assert fields(to_space(spec)) == before == fields(space)
    assert spec.is_in(spec.encode(space.sample()))
    assert not hasattr(space, "_gym_specs")


def test_cartpole_draws_finite_members():
    spec = gs.observation_spec(gym.make("CartPole-v1"))
    values = spec.rand((100,))
    assert values.isfinite().all()
    assert spec.is_in(values)


def test_leaves_are_tagged():
    space = spaces.Dict(a=IMAGE, b=spaces.Tuple([spaces.Text(3), spaces.Box(0, 1, (7, 7, 3))]))
    spec = from_space(space)
    assert [spec.paths(tag) for tag in ("pixels", "text", "state")] == [
        [("a",)],
        [("b", 0)],
        [("b", 1)],
    ]
    assert isinstance(spec["a"], gs.UnboundedDiscrete)
    spec["a"].metadata.add(SpecMetadata.STATE)
    assert spec["a"].metadata == {SpecMetadata.STATE}
    tagged = from_space(space, tags={"b/1": "pixels_last", "a": "state"})
    assert tagged.paths("pixels") == [("b", 1)]
    assert tagged["b", 1].meta == {"channels": "last"}
    assert gs.action_spec(gym.make("Pendulum-v1")).metadata == {SpecMetadata.ACTION}


def test_bad_tags_are_refused():
    space = spaces.Dict(image=IMAGE, more=spaces.Tuple([spaces.Discrete(2)]))
    with pytest.raises(KeyError, match=r"'imgae'.*\['image', 'more/0'\]"):
        from_space(space, tags={"imgae": "state"})
    with pytest.raises(ValueError, match="At 'more/0': Only a Box"):
        from_space(space, tags={"more/0": "pixels"})


def test_a_custom_space_survives_a_round_trip():
    space = gym.make("minigrid:MiniGrid-Fetch-5x5-N2-v0").observation_space["mission"]
    spec = from_space(space)
    assert isinstance(spec, gs.NonTensor)
    assert spec.check_metadata("text")
    assert to_space(spec) is space
    assert len(set(spec.rand((20,)))) > 1
    assert spec.rand() in space
    assert not spec.is_in("dance")
    assert from_space(to_space(from_space(space, tags="state"))).check_metadata("state")
    assert not hasattr(space, "_gym_specs")


def test_a_registered_converter_works_both_ways():
    class Angle(gym.Space):
        pass

    gs.register_converter(Angle, lambda _: gs.Bounded(-3.25, 3.25), lambda _: Angle())
    spec = from_space(spaces.Dict(a=Angle()))
    assert spec["a"] == gs.Bounded(-3.25, 3.25)
    assert isinstance(to_space(spec)["a"], Angle)


def test_a_one_hot_space_holds_only_one_hots():
    spec = gs.MultiOneHot([2, 3])
    space = to_space(spec)
    assert isinstance(space, spaces.MultiBinary)
    assert all(spec.is_in(space.sample()) for _ in range(20))
    assert space.sample(mask=np.array([0, 1, 0, 0, 1])).tolist() == [0, 1, 0, 0, 1]
    assert np.array([1, 1, 0, 0, 0]) not in space
    assert from_space(space) == spec


def test_a_choice_gets_the_closest_space():
    assert to_space(gs.Choice([gs.Bounded(0, 1), gs.Bounded(5, 10)])) == spaces.Box(0, 10, ())
    assert to_space(gs.Choice(["up", "down"])) == spaces.Text(4, min_length=2, charset="updown")
    assert to_space(gs.Choice([1, None])).sample() in (1, None)


def test_from_data_gives_the_loosest_spec():
    example = {"x": (np.zeros(2, np.uint8), 1.5), "y": {"t": torch.ones(2, 3), "name": "a", "n": 1}}
    spec = gs.make_composite_from_td(example)
    assert spec.is_in(example)
    assert spec["x"] == gs.Tuple(
        [gs.Unbounded(2, dtype=torch.uint8), gs.Unbounded((), dtype=float)]
    )
    assert spec["y"].zero()["name"] == "a"
    assert spec["y/n"].dtype == torch.int64
