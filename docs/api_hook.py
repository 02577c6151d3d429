"""MkDocs hook and griffe extension that generate the API page."""

import ast
from pathlib import Path

import griffe

PACKAGE = "napari_runlength_cbir"
STUB_PATH = Path(__file__).parents[1] / "src" / PACKAGE / "__init__.pyi"


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace the placeholder with one mkdocstrings directive per public name."""
    directives = [
        f"::: {PACKAGE}.{node.module}.{alias.name}"
        for node in ast.parse(STUB_PATH.read_text("utf-8")).body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    ]
    return markdown.replace("<!-- public names -->", "\n\n".join(directives))


class ResolveDelegates(griffe.Extension):
    """Document each method of the `Store` facade as the part's method that it delegates to."""

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        """Replace each `name = _delegate_to(Part, Part.method)` with an alias of the method."""
        for name, attribute in cls.attributes.items():
            if str(attribute.value).startswith("_delegate_to("):
                cls.set_member(
                    name, griffe.Alias(name, attribute.value.arguments[1].canonical_path)
                )
                cls[name].public = True
