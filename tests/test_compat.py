"""The table of old names, including those that no stored release happens to hold."""

import pickle
import pkgutil

from gym_specs._compat import MOVED
from tests.helpers import run_python


def pickle_of(name):
    """A pickle of the class or the function at "module:name"."""
    return "cgym_specs.{}\n{}\n.".format(*name.split(":")).encode()


def test_each_old_name_unpickles_as_its_successor():
    for old, new in MOVED.items():
        assert pickle.loads(pickle_of(old)) is pkgutil.resolve_name(f"gym_specs.{new}"), old


def test_an_old_name_unpickles_before_anything_is_imported():
    old = pickle_of("scalers._standard:StandardObservationScaler")
    assert run_python("-c", f"import pickle; print(pickle.loads({old}).get_type())") == "standard\n"
