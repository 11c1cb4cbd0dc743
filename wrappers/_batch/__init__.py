"""``adapt`` for a batch of environments: each conversion once for all rows."""
