"""The data to fit on: recorded, or drawn from an environment."""
