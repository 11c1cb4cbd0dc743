"""One call that sets a training up, and the calls that load and evaluate its model."""
