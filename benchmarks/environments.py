import gymnasium as gym


class Idle(gym.Env):
    """Only its spaces matter: these benchmarks call a wrapper's own method."""

    def __init__(self, space):
        self.observation_space = self.action_space = space
