"""What is exported: a plain module, or a policy of SB3."""
