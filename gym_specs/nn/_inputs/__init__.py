"""From a batch of observations to the tensors that encoders take."""
