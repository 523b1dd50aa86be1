"""`blockloop examples`, `blocks` and `schema`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from ..diagrams import catalog, reference
from ..diagrams.document import read_text
from ..diagrams.loading import load
from ..engine import DiagramError, suggest
from . import options
from .report import print_table

Name = Annotated[str | None, typer.Argument(help="Show this one in full.", show_default=False)]


def examples(name: Name = None) -> None:
    """List the bundled diagrams, or print one to start from."""
    if name is None:
        print_table((example, load(path).description) for example, path in catalog.EXAMPLES.items())
    elif name in catalog.EXAMPLES:
        print(read_text(catalog.EXAMPLES[name]), end="")
    else:
        raise DiagramError(f"there is no example '{name}'. {suggest(name, catalog.EXAMPLES)}")


def blocks(
    name: Name = None,
    plugins: options.Plugins = None,
    markdown: Annotated[
        bool, options.option("Print the whole reference.", None, "--markdown")
    ] = False,
) -> None:
    """List the block types, or describe one."""
    for plugin in plugins or ():
        catalog.load_plugin(plugin)
    kinds = catalog.block_types()
    if name:
        print(reference.describe(catalog.block_type(name)))
    elif markdown:
        print(reference.markdown(kinds), end="")
    else:
        print_table((key, reference.summary(kinds[key])) for key in sorted(kinds))


def schema(plugins: options.Plugins = None) -> None:
    """Print the JSON Schema with which editors complete and check diagrams."""
    for plugin in plugins or ():
        catalog.load_plugin(plugin)
    print(json.dumps(reference.json_schema(catalog.block_types()), indent=1))
