import importlib.util

import pytest

from tests.test_examples import example, last_number

pytestmark = pytest.mark.slow


def test_the_best_job_is_learned():
    (line,) = example("varying_sizes", "jobs", "--steps", 4000, "--episodes", 200)
    assert last_number(line) > 0.5  # By chance it is 0.14.


@pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="it is optional")
def test_geometric_layers_route_packets_on_larger_graphs_too():
    small, large = example("geometric_encoder", "--steps", 2000, "--episodes", 100)
    assert last_number(small) > 0.6
    assert last_number(large) > 0.4
