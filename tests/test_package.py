"""The public names, and the package structure."""

import inspect
import re
from pathlib import Path

import pytest

import xptree


def test_all_lists_every_public_name():
    public = {name for name in dir(xptree) if name[0] != "_" and not inspect.ismodule(getattr(xptree, name))}
    assert public | {"ops"} == set(xptree.__all__)


@pytest.mark.parametrize("name", xptree.__all__)
def test_public_name_has_doctest(name):
    assert ">>>" in inspect.getdoc(getattr(xptree, name))


def test_no_two_packages_import_each_other():
    """The layer contracts of import-linter do not compare a package with its own subpackages."""
    root, edges = Path(xptree.__file__).parent, set()
    for path in root.glob("*/**/*.py"):
        for module in re.findall(r"^ *from xptree\.([\w.]+) import", path.read_text("utf-8"), re.MULTILINE):
            imported = root.joinpath(*module.split("."))
            edges.add((path.parent, imported if imported.is_dir() else imported.parent))
    assert len(edges) > 50
    assert not [edge for edge in edges if edge[0] != edge[1] and edge[::-1] in edges]
