"""Splits the joint graph of both passes, and so decides what the forward pass saves."""

from typing import Any

from torch._functorch import config
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from minitvm._torch.rules import unread_by
from minitvm._torch.translation import Trials, is_view

# These limits suit Inductor's fusion. Here each saved tensor takes a pass over memory of its own.
_FREE_RECOMPUTATION = {
    "ban_recompute_used_far_apart": False,
    "ban_recompute_long_fusible_chains": False,
}


def split(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    """Returns the forward and the backward graph."""
    trials = Trials()
    for node in joint.graph.nodes:
        if (unread := unread_by(node.target)) and trials.translates(node):
            for position in unread:
                node.update_arg(position, None)
    _save_before_changes(joint)
    joint.graph.eliminate_dead_code()
    joint.recompile()
    with config.patch(**_FREE_RECOMPUTATION):
        return min_cut_rematerialization_partition(joint, inputs, **options)


def _save_before_changes(joint: GraphModule) -> None:
    """Forbids computing a value again from an input that the forward pass changes."""
    outputs = joint.graph.output_node().meta["desc"]
    inputs = [each.mutated_input for each in outputs if isinstance(each, InputMutationAOTOutput)]
    changed = {node for node in joint.graph.nodes if node.meta.get("desc") in inputs}
    for node in joint.graph.nodes:
        if changed.isdisjoint(node.all_input_nodes):
            continue
        if is_view(node):
            changed.add(node)
        elif node.meta.get("partitioner_tag") != "is_backward":
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
