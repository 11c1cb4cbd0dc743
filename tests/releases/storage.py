"""The files of a release's folder."""

import functools
import gzip
import json
import pickle
from collections import defaultdict
from pathlib import Path

FOLDERS = sorted(path for path in Path(__file__).parent.glob("v*") if path.is_dir())
# Files of formats that no release has written yet.
UNRELEASED = Path(__file__).with_name("unreleased")


def write_pickle(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(pickle.dumps(value, protocol=4), mtime=0))


def read_pickle(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def write_json(path, value):
    """One entry a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@functools.cache
def results(folder):
    """``{kind: {name: what the release gave}}``, in builtins and NumPy's arrays only."""
    merged = defaultdict(dict)
    for path in sorted(folder.glob("results*.pkl.gz")):
        for kind, cases in read_pickle(path).items():
            merged[kind].update(cases)
    return dict(merged)
