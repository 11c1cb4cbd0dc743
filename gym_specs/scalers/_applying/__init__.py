"""A scaler at work in a wrapper, a policy or a pipeline."""
