"""Work grows linearly with the number of paths. The test counts uses of keys, and times nothing."""

import pytest
from gymnasium import spaces

import gym_specs as gs


class Counted(str):
    """A key that counts how often it is looked up or spelled."""

    uses = 0

    def __hash__(self):
        Counted.uses += 1
        return super().__hash__()

    def __str__(self):
        Counted.uses += 1
        return super().__str__()


def with_a_sequence(space):
    return spaces.Dict({**space.spaces, "jobs": spaces.Sequence(spaces.Discrete(2))})


@pytest.mark.parametrize(
    "work",
    [
        lambda space, paths: gs.from_space(space, dict.fromkeys(paths, "state")),
        lambda space, paths: gs.from_space(with_a_sequence(space), dict.fromkeys(paths, "state")),
        lambda space, paths: gs.scaler_for(space, overrides=dict.fromkeys(paths, "standard")),
        lambda space, paths: gs.from_space(space).select(*paths),
        lambda space, paths: gs.from_space(space).exclude(*paths),
    ],
    ids=["tags", "tags beside a sequence", "overrides", "select", "exclude"],
)
def test_ten_times_the_paths_take_ten_times_the_work(work):
    def uses(count):
        leaves = spaces.Dict([(Counted(n), spaces.Box(-1, 1)) for n in range(count)])
        space, paths = spaces.Dict(arm=leaves), [f"arm/{n}" for n in range(count)]
        Counted.uses = 0
        work(space, paths)
        return Counted.uses

    assert 0 < uses(200) <= 11 * uses(20)
