"""From a policy and its stack of wrappers to one file."""
