"""The default encoders, and the choice between them and a user's own."""
