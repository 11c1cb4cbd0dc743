"""For drawn spaces, stacks and algorithms: train, save, go on in a new process, and ship.

``MADE_STACKS=130`` draws that many, in the place of one for each algorithm.
"""

import os

import pytest

from gym_specs import sb3
from gym_specs.wrappers._adapt._algorithms import FORMS
from tests.helpers import run_python
from tests.made_stacks import CHANGES, Drawn

SEEDS = range(int(os.environ.get("MADE_STACKS", len(FORMS))))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.long
@pytest.mark.slow
def test_the_agent_of_a_resumed_training_gives_the_actions_that_the_environment_got(tmp_path):
    for seed in SEEDS:
        Drawn(seed).model().learn(32).save(tmp_path / str(seed))
    assert len(run_python("-m", "tests.made_stacks", tmp_path).splitlines()) == len(SEEDS)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_change_to_the_environment_is_refused(seed, tmp_path):
    drawn = Drawn(seed)
    drawn.model().save(tmp_path / "model")
    sb3.load(tmp_path / "model", drawn.env)
    for change in CHANGES:
        with pytest.raises(
            ValueError, match="model.zip.* is not the one that the model was trained"
        ):
            sb3.load(tmp_path / "model", lambda change=change: drawn.env(change))
