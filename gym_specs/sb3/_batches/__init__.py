"""A batch of environments as one of SB3's ``VecEnv``."""
