"""The built-in scalers."""
