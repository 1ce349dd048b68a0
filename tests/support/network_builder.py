"""Builds an ONNX model node by node, and knows each value's shape at a few sizes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper, shape_inference

OPSET = 20
MOST_ELEMENTS = 200_000

Shape = tuple[int, ...]


class MisfitError(Exception):
    """A layer does not apply to the value that it was tried on."""


def require(condition: object) -> None:
    if not condition:
        raise MisfitError


@dataclass(frozen=True)
class Value:
    name: str
    element: int
    # There is one shape for each setting of the sizes, and one tensor if the elements are known.
    shapes: tuple[Shape, ...]
    known: tuple[onnx.TensorProto, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shapes[0])

    def is_fixed(self, axis: int) -> bool:
        return len({shape[axis] for shape in self.shapes}) == 1

    def fixed(self, axis: int) -> int:
        require(-self.rank <= axis < self.rank and self.is_fixed(axis))
        return self.shapes[0][axis]

    def least(self, axis: int) -> int:
        return min(shape[axis] for shape in self.shapes)

    def most(self, axis: int) -> int:
        return max(shape[axis] for shape in self.shapes)

    def size(self) -> int:
        return max(map(prod, self.shapes))


class NetworkBuilder:
    def __init__(self, settings: Sequence[dict[str, int]]) -> None:
        self.settings = settings
        self.inputs: list[tuple[Value, Sequence[int | str]]] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def input(self, shape: Sequence[int | str]) -> Value:
        shapes = tuple(tuple(sizes.get(d, d) for d in shape) for sizes in self.settings)
        self.inputs.append((Value(self._name(), onnx.TensorProto.FLOAT, shapes), shape))
        return self.inputs[-1][0]

    def constant(self, elements: ArrayLike, dtype: DTypeLike = np.float32) -> Value:
        tensor = numpy_helper.from_array(np.asarray(elements).astype(dtype), self._name())
        self.constants.append(tensor)
        count = len(self.settings)
        is_small = prod(tensor.dims) <= 16
        shapes = (tuple(tensor.dims),) * count
        return Value(tensor.name, tensor.data_type, shapes, (tensor,) * count * is_small)

    def ints(self, *numbers: int) -> Value:
        return self.constant(numbers, np.int64)

    def shape_of(self, x: Value, start: int = 0) -> Value:
        y = self.node("Shape", x, start=start)
        known = tuple(numpy_helper.from_array(np.int64(shape[start:])) for shape in x.shapes)
        return Value(y.name, y.element, y.shapes, known)

    def node(self, op: str, *inputs: Value | None, **attributes: object) -> Value:
        return self.results(op, 1, *inputs, **attributes)[0]

    def results(
        self, op: str, count: int, *inputs: Value | None, **attributes: object
    ) -> list[Value]:
        names = [self._name() for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, **attributes)
        given = [x for x in inputs if x]
        types = [self._infer(node, given, setting) for setting in range(len(self.settings))]
        self.nodes.append(node)
        values = []
        for name in names:
            tensors = [each[name].tensor_type for each in types]
            # An extent that depends on the elements, as in NonMaxSuppression, counts as 1.
            shapes = tuple(
                tuple(d.dim_value if d.HasField("dim_value") else 1 for d in tensor.shape.dim)
                for tensor in tensors
            )
            require(all(min(shape, default=1) > 0 and len(shape) <= 6 for shape in shapes))
            values.append(Value(name, tensors[0].elem_type, shapes))
            require(values[-1].size() <= MOST_ELEMENTS or op == "DequantizeLinear")
        return values

    @staticmethod
    def _infer(node: onnx.NodeProto, inputs: list[Value], setting: int) -> dict:
        types = {
            x.name: helper.make_tensor_type_proto(x.element, x.shapes[setting]) for x in inputs
        }
        known = {x.name: x.known[setting] for x in inputs if x.known}
        schema = onnx.defs.get_schema(node.op_type, OPSET)
        try:
            return shape_inference.infer_node_outputs(schema, node, types, known)
        except shape_inference.InferenceError as error:
            raise MisfitError from error

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back all that the block has added if it ends in a misfit."""
        marks = [(items, len(items)) for items in (self.inputs, self.nodes, self.constants)]
        try:
            yield
        except MisfitError:
            for items, length in marks:
                del items[length:]

    def model(self, outputs: Sequence[Value]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info(x.name, x.element, shape) for x, shape in self.inputs],
            [helper.make_tensor_value_info(y.name, y.element, [None] * y.rank) for y in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)
