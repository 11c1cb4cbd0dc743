"""The self-check, which an export must pass before its file appears."""
