"""Runs exported agents. An ``.onnx`` needs only NumPy, Gymnasium and onnxruntime."""

from gym_specs.agent._agent import Agent, load_agent

__all__ = ["Agent", "load_agent"]
