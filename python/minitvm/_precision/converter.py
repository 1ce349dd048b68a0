"""Converting a float32 graph to mixed precision."""

from __future__ import annotations

import copy

from numpy.typing import DTypeLike

from minitvm import _core
from minitvm._common.keywords import describe
from minitvm._common.loading import Model, load
from minitvm._core import Graph, NodePrecision
from minitvm._precision.config import Precision, PrecisionConfig, native_config


class MixedPrecisionConverter:
    """Converts graphs to mixed precision. It takes a config, which it copies, or a name of one."""

    def __init__(self, config: Precision = "fp32") -> None:
        _core.MixedPrecisionConverter(native_config(config))  # This raises for a bad config.
        self.config = (
            PrecisionConfig.named(config) if isinstance(config, str) else copy.copy(config)
        )
        for name in ("narrow_ops", "wide_ops", "node_hints", "operation_hints"):
            setattr(self.config, name, copy.copy(getattr(self.config, name)))

    def set_node_precision(self, node: str, dtype: DTypeLike) -> None:
        """Fixes one node's type, over every other rule. A branch or loop includes its nodes."""
        checked = _core.MixedPrecisionConverter(
            _core.PrecisionConfig({"node_hints": {node: dtype}})
        )
        self.config.node_hints.update(describe(checked.config)["node_hints"].value)

    def set_operation_precision(self, operation: str, dtype: DTypeLike) -> None:
        """Fixes the type of every node of one operation, over the policy and the lists."""
        native = self._native()
        native.set_operation_precision(operation, dtype)
        self.config.operation_hints = describe(native.config)["operation_hints"].value

    def is_fp16_safe(self, operation: str) -> bool:
        """Says whether the config's lists let an operation run in the narrow type."""
        return self._native().is_fp16_safe(operation)

    def get_recommended_precision(self, subject: str | Graph, node: str | None = None) -> str:
        """Names the type that an operation would get, or given a graph, that its `node` would."""
        if node is not None:
            return self._native().of_node(load(subject), node)
        if isinstance(subject, Graph):
            raise _core.Error("a node's name must follow the graph")
        return self._native().of_operation(subject)

    def explain(self, model: Model) -> list[NodePrecision]:
        """Lists the types that each float32 node would get, and the reason for them."""
        return self._native().explain(load(model))

    def convert_graph(self, model: Model) -> Graph:
        """Converts a model. Inputs and outputs keep their types, and sums stay in float32."""
        return self._native().convert_graph(load(model))

    def _native(self) -> _core.MixedPrecisionConverter:
        return _core.MixedPrecisionConverter(native_config(self.config))
