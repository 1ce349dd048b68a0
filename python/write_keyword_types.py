"""Writes the stub minitvm/_core/_keywords.pyi, which tells type checkers each function's keywords.

The build runs it, with the folder that holds the built package as its argument.
minitvm/_common/keywords.py explains where the keywords come from.
"""

import inspect
import re
import sys
from pathlib import Path

IMPORTS = """from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from numpy.typing import DTypeLike

from minitvm._common.types import Data, Dims, NamedArrays, Names, Path, Shapes
from minitvm._core import Graph, PrecisionPolicy
from minitvm._core.autoschedule import ScheduleConfig
from minitvm._precision.config import Precision
from minitvm._train.trainer import AutoMixedPrecision, Loss
"""


def stub() -> str:
    from minitvm import _core
    from minitvm._common.keywords import DECORATED, keywords_of

    lines = [IMPORTS]
    for function in DECORATED:
        *named, options = inspect.signature(function.__wrapped__).parameters.values()
        (name,) = re.findall(r"Unpack\[typed\.(\w+)\]", options.annotation)
        lines.append(f"class {name}(TypedDict, total=False):")
        for keyword, each in keywords_of(function).items():
            if keyword not in [parameter.name for parameter in named]:
                lines.append(f"    {keyword}: {each.annotation}")
        lines.append("")
    lines += ["@dataclass", "class PrecisionFields:"]
    for keyword, each in keywords_of(_core.PrecisionConfig).items():
        annotation = "set[str]" if isinstance(each.value, set) else each.annotation
        lines.append(f"    {keyword}: {annotation} = ...")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.path[0] = sys.argv[1]  # The package in this script's folder lacks the extension.
    Path(sys.argv[1], "minitvm/_core/_keywords.pyi").write_text(stub())
