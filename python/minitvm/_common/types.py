"""Type aliases for arguments. The extension's generated stubs refer to some of them too."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Protocol, TypeAlias

from numpy.typing import ArrayLike


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


Array: TypeAlias = ArrayLike | SupportsDLPack
NamedArrays: TypeAlias = Mapping[str, Array]
Path: TypeAlias = str | PathLike[str]
Data: TypeAlias = NamedArrays | Path
Shapes: TypeAlias = Mapping[str, Sequence[int]]
Dims: TypeAlias = Mapping[str, int]
Names: TypeAlias = str | Iterable[str]
