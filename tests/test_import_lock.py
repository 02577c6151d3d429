"""Every import of scikit-learn holds the import lock, so that threads cannot deadlock in it."""

import ast
from pathlib import Path

import napari_runlength_cbir

LOCKED_PACKAGES = {"sklearn", "openTSNE"}


def iterate_imports(node, is_locked=False):
    """Yield the top-level package of each absolute import, and whether it holds the lock."""
    match node:
        case ast.With(items=[ast.withitem(context_expr=ast.Name(id="SKLEARN_IMPORT_LOCK"))]):
            is_locked = True
        case ast.Import(names=names):
            yield from ((alias.name.partition(".")[0], is_locked) for alias in names)
        case ast.ImportFrom(module=module, level=0):
            yield module.partition(".")[0], is_locked
    for child in ast.iter_child_nodes(node):
        yield from iterate_imports(child, is_locked)


def test_every_sklearn_import_holds_the_lock():
    imports = [
        (path.name, is_locked)
        for path in Path(napari_runlength_cbir.__file__).parent.rglob("*.py")
        for package, is_locked in iterate_imports(ast.parse(path.read_bytes()))
        if package in LOCKED_PACKAGES
    ]
    assert imports
    assert [name for name, is_locked in imports if not is_locked] == []
