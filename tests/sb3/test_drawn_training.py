"""Any stack is refused, or trains on what the policy acted on."""

from tests.training_stacks import outcome_of


def test_training_sees_what_the_policy_acted_on():
    outcomes = [outcome_of(seed).partition(":")[0] for seed in range(30)]
    assert outcomes.count("right") >= 15
    assert set(outcomes) == {"right", "refused"}
