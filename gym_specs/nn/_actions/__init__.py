"""From features to a distribution of actions."""
