"""A stream with both kinds of state that is updated in place."""

import onnx
from onnx_models import parsed

STATE = {"sum": "next_sum", "past": "next_past"}


def sum_and_history() -> onnx.ModelProto:
    return parsed("""(float[steps, 2] x, float[2] sum, float[seen, 2] past)
        => (largest_sum, largest, next_sum, next_past) <int64[1] first = {0}> {
          added = ReduceSum<keepdims=0>(x, first)
          next_sum = Add(sum, added)
          next_past = Concat<axis=0>(past, x)
          largest_sum = ReduceMax<keepdims=0>(next_sum)
          largest = ReduceMax<keepdims=0>(next_past) }""")
