"""How results and diagrams show themselves, without importing the code that draws them.

That code is in the layers above, so the package's `views.py` registers it here, by type.
"""

from __future__ import annotations

import functools
from typing import Any


@functools.singledispatch
def figure_of(value: object, *args: Any, **options: Any) -> Any:
    """A matplotlib figure, which pyplot manages."""
    raise NotImplementedError


@functools.singledispatch
def svg_of(value: object) -> str:
    raise NotImplementedError
