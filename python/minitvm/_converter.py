"""Converting a float32 graph to mixed precision."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from minitvm import _core
from minitvm._api import Model, load
from minitvm._core import Graph, NodePrecision
from minitvm._precision_config import Precision, PrecisionConfig, native_config, type_name

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class MixedPrecisionConverter:
    """Converts graphs by its own copy of a config, or by a name such as "fp16"."""

    def __init__(self, config: Precision = "fp32") -> None:
        _core.MixedPrecisionConverter(native_config(config))  # which checks it
        self.config = (
            PrecisionConfig.named(config) if isinstance(config, str) else copy.copy(config)
        )
        for name in ("narrow_ops", "wide_ops", "node_hints", "operation_hints"):
            setattr(self.config, name, copy.copy(getattr(self.config, name)))

    def set_node_precision(self, node: str, dtype: DTypeLike) -> None:
        """Outranks everything else. A hint on a branch or loop covers the nodes inside it."""
        _core.MixedPrecisionConverter(native_config(PrecisionConfig(node_hints={node: dtype})))
        self.config.node_hints[node] = type_name(dtype)

    def set_operation_precision(self, operation: str, dtype: DTypeLike) -> None:
        """Outranks the policy and the lists."""
        native = self._native()
        native.set_operation_precision(operation, type_name(dtype))
        self.config.operation_hints = dict(native.config.operation_hints)

    def is_fp16_safe(self, operation: str) -> bool:
        """Whether the lists make an operation type narrow."""
        return self._native().is_fp16_safe(operation)

    def get_recommended_precision(self, subject: str | Graph, node: str | None = None) -> str:
        """The name of a type: for an operation type, or for a node of a graph."""
        if node is not None:
            return self._native().of_node(load(subject), node)
        if isinstance(subject, Graph):
            raise _core.Error("a node's name must follow the graph")
        return self._native().of_operation(subject)

    def explain(self, model: Model) -> list[NodePrecision]:
        """The types of every node that computes with float32, and the reason for them."""
        return self._native().explain(load(model))

    def convert_graph(self, model: Model) -> Graph:
        """The inputs and outputs keep their types, and sums are still accumulated in float32."""
        return self._native().convert_graph(load(model))

    def _native(self) -> _core.MixedPrecisionConverter:
        return _core.MixedPrecisionConverter(native_config(self.config))
