import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import numpy as np
import pytest

import blockloop as bl
from blockloop.engine.host.installed import is_local

SCRIPT = """
import numpy as np, scipy.linalg, blockloop as bl
from blockloop.analysis.cluster import _pack
from blockloop.engine.runtime.ensemble import Ensemble

class Decay(bl.Block):
    def output(self, t, x, u):
        return scipy.linalg.expm(np.array([[-1.0, 0], [0, -2]]))[0, 0] * u

d = bl.Diagram(step=1, stop=1)
d.add("u", bl.blocks.Constant(1))
d.add("y", Decay(), "u")
print(bl.simulate(d)["y"][-1], len(_pack(Ensemble(d, {}, {}, False))))
"""


def module_at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return {"__file__": str(path)}


@pytest.mark.parametrize(
    ("place", "local"),
    [
        ("project/plant.py", True),
        ("project/src/rig/plant.py", True),
        ("site-packages-notes/plant.py", True),
        (".local/lib/python3.11/site-packages/scipy/linalg.py", False),
        ("usr/lib/python3/dist-packages/scipy/linalg.py", False),
        ("conda/envs/rig/Lib/site-packages/six.py", False),
    ],
)
def test_code_is_told_by_its_folder(tmp_path, place, local):
    assert is_local(module_at(tmp_path / place)) == local


def test_in_a_target_folder_only_what_pip_put_there_is_installed(tmp_path):
    (tmp_path / "lib-1.0.dist-info").mkdir()
    (tmp_path / "lib-1.0.dist-info" / "RECORD").write_text("lib/core.py,sha256=x,1\nsix.py,,\n")
    (tmp_path / "rig.egg-info").mkdir()
    (tmp_path / "rig.egg-info" / "SOURCES.txt").write_text("rig/plant.py\n")
    names = ["lib/core.py", "six.py", "script.py", "rig/plant.py"]
    assert [is_local(module_at(tmp_path / name)) for name in names] == [False, False, True, True]


def test_a_link_counts_as_what_it_leads_to(tmp_path):
    module_at(tmp_path / "site-packages" / "lib" / "core.py")
    module_at(tmp_path / "project" / "rig" / "plant.py")
    (tmp_path / "project" / "lib").symlink_to(tmp_path / "site-packages" / "lib")
    (tmp_path / "site-packages" / "rig").symlink_to(tmp_path / "project" / "rig")
    assert not is_local({"__file__": str(tmp_path / "project" / "lib" / "core.py")})
    assert is_local({"__file__": str(tmp_path / "site-packages" / "rig" / "plant.py")})


def test_pythons_own_modules_are_installed_and_a_notebook_is_not():
    assert not any(is_local(vars(module)) for module in (sys, os, json, np))
    assert is_local({"__name__": "__main__", "__spec__": None})


def test_libraries_on_pythonpath_work_as_in_a_venv(tmp_path):
    (tmp_path / "libs").symlink_to(sysconfig.get_path("purelib"))
    path = os.pathsep.join([str(Path(bl.__file__).parents[1]), str(tmp_path / "libs")])
    command = [sys.executable, "-S", "-c", SCRIPT]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
    y, size = map(float, output.split())
    assert y == pytest.approx(np.exp(-1))
    assert size < 20_000


def test_each_folder_of_the_source_is_installed():
    root = Path(__file__).parents[2]
    setup = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {
        ".".join(["blockloop", *file.parent.relative_to(root).parts])
        for top in setup["package-dir"].values()
        if top != "."
        for file in (root / top).rglob("*.py")
    }
    assert folders - {"blockloop.diagrams.examples"} == set(setup["packages"]) - {"blockloop"}
