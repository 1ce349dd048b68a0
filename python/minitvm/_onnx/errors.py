"""ONNX Runtime's exceptions. Each is also a `minitvm.Error`."""

from minitvm._core import Error


class Fail(Error):  # noqa: N818  The names are ONNX Runtime's.
    """A model cannot be compiled, or a run has failed."""


class InvalidArgument(Error):  # noqa: N818
    """A run's inputs or the names of its outputs do not fit the model."""


class NoSuchFile(Error):  # noqa: N818
    """The model's file does not exist."""


# MiniTVM raises none of these, but programs import them to catch them.
_UNUSED = (
    "DeviceReset EPFail EngineError InvalidGraph InvalidProtobuf ModelLoadCanceled "
    "ModelLoaded ModelRequiresCompilation NoModel NotFound NotImplemented RuntimeException"
)

BY_NAME: dict[str, type[Error]] = {
    **{each.__name__: each for each in (Fail, InvalidArgument, NoSuchFile)},
    **{name: type(name, (Error,), {"__module__": __name__}) for name in _UNUSED.split()},
}
