"""What happens to a value outside any graph: checks, text ids, padding and flat masks.

It is NumPy code over Gymnasium's spaces, and needs no torch. An agent runs it as it is, and the
pipeline's steps call it with the ``plain_space`` of their specs.
"""
