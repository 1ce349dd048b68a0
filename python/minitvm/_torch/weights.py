"""Decides which parameters and buffers are compiled in, so that they can be folded and packed.

PyTorch keeps no record of many writes to them, such as those of a fused optimizer or through a
NumPy view. So each call hashes the bytes of those that are compiled in.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils.weak import WeakIdKeyDictionary

from minitvm import _core
from minitvm._torch.translation import example_of

# Loading a checkpoint gives a weight a second value. One that takes a third is being trained.
_VALUES_COMPILED_IN = 2
# These are the tensors that compiled code has trained or changed.
_changing = WeakIdKeyDictionary()


def note_changing(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if _is_weight(tensor):
            _changing[tensor] = True


class FrozenWeights:
    """Follows the weights among the inputs of one subgraph."""

    def __init__(self, inputs: Sequence[Node], threads: int) -> None:
        self._threads = threads
        self._candidates = {i for i, node in enumerate(inputs) if _gains_from_freezing(node)}
        self._digests_seen = WeakIdKeyDictionary()

    def digests(self, values: Sequence[Any]) -> dict[int, str]:
        """Maps the position of each value to compile in to the hash of its bytes."""
        self._candidates -= {i for i in self._candidates if not _is_frozen(values[i])}
        positions = sorted(self._candidates)
        if not positions:
            return {}
        ranges = [(values[i].data_ptr(), _bytes_spanned(values[i])) for i in positions]
        digests = dict(zip(positions, _core.digests(ranges, self._threads), strict=True))
        for position, digest in digests.items():
            seen = self._digests_seen.setdefault(values[position], set())
            seen.add(digest)
            if len(seen) > _VALUES_COMPILED_IN:
                self._candidates.remove(position)
        return {i: digest for i, digest in digests.items() if i in self._candidates}


def _gains_from_freezing(node: Node) -> bool:
    example = example_of(node)
    is_table = all(user.target is torch.ops.aten.embedding.default for user in node.users)
    is_fixed = isinstance(example, torch.Tensor) and isinstance(example.numel(), int)
    return is_fixed and not is_table


def _is_weight(value: Any) -> bool:
    # PyTorch marks a module's buffers with `_dynamo_static_input_type`.
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _is_frozen(value: Any) -> bool:
    return _is_weight(value) and value not in _changing


def _bytes_spanned(tensor: Any) -> int:
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.itemsize)
