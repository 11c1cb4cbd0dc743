"""What a fitted scaler knows, and how that changes."""
