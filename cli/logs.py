"""What the commands that read logs share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ..engine import DiagramError, PathLike
from ..learning.samples import Samples, read_several
from .options import option

TimeUnit = Annotated[str | None, option("The unit of the log's time: us, ms, s, …", "UNIT")]
TimeStep = Annotated[
    str | None, option("The time between the rows of a log with no time column.", "TIME")
]
MaxGap = Annotated[
    str | None, option("Resample an uneven log, and bridge gaps up to this long.", "TIME")
]


def read_logs(paths: Sequence[PathLike], *columns: Any, **options: Any) -> list[Samples]:
    """As `read_several`. A message that asks for an argument names its option too."""
    try:
        return read_several(paths, *columns, **options)
    except DiagramError as error:
        if error.key not in options:
            raise
        flag = "--" + error.key.replace("_", "-")
        raise DiagramError(f"{str(error).rstrip('.')}. The option is {flag}", error.key) from None
