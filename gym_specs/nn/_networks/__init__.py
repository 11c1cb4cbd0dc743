"""The encoders, and the choice among them."""
