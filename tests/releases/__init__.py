"""What each release stored, and the results that it gave. Today's code must give the same.

At a release, check out its commit and add its folder::

    python -m tests.releases.write tests/releases/v0_2_0

Write with the oldest supported Gymnasium, since newer ones read its pickles. A folder is never
written again. Old folders name the entries of ``environments.py`` and ``cases.py``, so add to
those, and change none.
"""
