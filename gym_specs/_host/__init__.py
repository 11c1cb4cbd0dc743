"""The work that stays outside an exported graph: checks, text ids, padding and flat masks.

It is NumPy code over Gymnasium's spaces, and needs no torch. Agents call it directly, and the
pipeline's steps call it with the ``plain_space`` of their specs.
"""
