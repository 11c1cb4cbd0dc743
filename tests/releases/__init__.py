"""What each release stored, and the results that it gave. Today's code must give the same.

At a release, check out its commit and add its folder::

    python -m tests.releases.write tests/releases/v0_2_0

That also replaces ``signatures.json``, which has what the newest release's reference shows.

Write with the oldest supported Gymnasium, since newer ones read its pickles. A stored file is
never written again. Old folders name the entries of ``environments.py`` and ``cases.py``, so add to
those, and change none.

To give an old release a new case, write a scratch folder with that release's ``gym_specs``. Copy
the new files from it, put their results into a further ``results*.pkl.gz``, and restore
``signatures.json``.
"""
