"""Which wrappers an environment needs, and why."""
