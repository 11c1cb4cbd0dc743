"""The side of export that needs a model of SB3."""
