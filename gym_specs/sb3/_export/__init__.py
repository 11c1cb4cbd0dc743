"""From a model and its stack of wrappers to one file."""
