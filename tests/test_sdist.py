import shutil
import tarfile

import pytest

from tests.helpers import ROOT, run_python

FOLDERS = [".ci", "benchmarks", "docs", "examples", "gym_specs", "tests", "wrappers"]


def test_the_sdist_holds_all_that_its_tests_read(tmp_path):
    pytest.importorskip("setuptools")
    source = tmp_path / "source"
    leftovers = shutil.ignore_patterns("__pycache__", "_build", ".DS_Store")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=leftovers)
    for file in ["LICENSE", "MANIFEST.in", "pyproject.toml", "setup.cfg", *ROOT.glob("*.rst")]:
        shutil.copy(ROOT / file, source)
    wanted = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}

    run_python("-c", "from setuptools import build_meta; build_meta.build_sdist('..')", cwd=source)
    (sdist,) = tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert wanted - held == set()
    assert "gym_specs/wrappers/__init__.py" in held
