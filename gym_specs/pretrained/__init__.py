"""Frozen models that turn images and strings into vectors. It is internal."""
