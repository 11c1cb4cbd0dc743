"""An exported agent at work, with no Stable-Baselines3."""

from gym_specs.agent._agent import Agent, load_agent

__all__ = ["Agent", "load_agent"]
