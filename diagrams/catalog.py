"""Block types and example diagrams by name."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from pathlib import Path

from .. import blocks
from ..engine import Block, DiagramError, defined_types, suggest

LIBRARY: dict[str, type[Block]] = {
    name: kind for name in blocks.__all__ if isinstance(kind := getattr(blocks, name), type)
}
EXAMPLES = {path.stem: path for path in sorted(Path(__file__).with_name("examples").glob("*.yaml"))}


def block_types() -> dict[str, type[Block]]:
    """Every known type, those of installed packages too. Library names win."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="blockloop.blocks"):
        try:
            entry.load()
        except Exception as error:
            raise DiagramError(
                f"the installed blocks '{entry.value}' fail to load: {error!r}. Mend or "
                "uninstall them"
            ) from error
    return defined_types | LIBRARY


def block_type(name: str) -> type[Block]:
    if kind := LIBRARY.get(name) or defined_types.get(name):
        return kind
    known = block_types()
    folded = {key.casefold(): kind for key, kind in (*known.items(), *LIBRARY.items())}
    if kind := known.get(name) or folded.get(name.casefold()):
        return kind
    raise DiagramError(
        f"there is no block type '{name}'. {suggest(name, known)} "
        "For a type of your own, import its module first or give it with --plugin FILE.py",
        "type",
    )


def load_plugin(path: Path) -> None:
    """Run a Python file that the user names, so that the blocks it defines are known."""
    name = f"blockloop_plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise DiagramError(f"the plugin {path} is no Python file. Check the path")
    # As for a script, the modules beside it can be imported.
    sys.path.append(str(path.resolve().parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == spec.origin
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise DiagramError(
            f"{place}: the plugin failed: {type(error).__name__}: {error}"
        ) from error
