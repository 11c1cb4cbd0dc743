"""The leaves of an observation that are no plain numbers, and what other wrappers do to them."""
