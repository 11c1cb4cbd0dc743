"""A replay buffer that stores each thing once."""
