"""Makes sure that no attribute which changes a result goes unread."""

from __future__ import annotations

from functools import cache

from toco_py.errors import NodeError
from toco_py.schema.protos import Message, op_definition

_HARMLESS_BY_REASON = {
    "they choose a kernel, or how it is run": """
        a_is_sparse b_is_sparse grad_a grad_b grad_x grad_y sparse_gradient use_cudnn_on_gpu use_locking config
        config_proto executor_type parallel_iterations clear_after_read tensor_array_name container shared_name
        allowed_batch_sizes batch_padding_policy batch_timeout_micros batching_queue enable_large_batch_splitting
        low_priority_allowed_batch_sizes low_priority_batch_timeout_micros low_priority_max_batch_size
        low_priority_max_enqueued_batches max_batch_size max_enqueued_batches mixed_priority_policy num_batch_threads
    """,
    "they restate or check what the operands show": """
        shape output_shapes element_shape element_shape_except0 identical_element_shapes num_elements groups limit
        validate_indices validate_shape
    """,
    "they allow a rougher answer than ours": "sorted init recall_target reduction_input_size_override",
    "they concern logging": """
        message summarize first_n end output_stream tensor_name device_name debug_urls debug_ops_spec gated_grpc
        circular_buffer_size io_index io_of_node is_input op_name output_slot tensor_debug_mode tfdbg_context_id
        tfdbg_run_id
    """,
}
_HARMLESS = frozenset(name for names in _HARMLESS_BY_REASON.values() for name in names.split())


@cache
def accounted_for(op: str, read: tuple[str, ...]) -> frozenset[str]:
    """The attributes that are read, that do not matter, or that give the number and dtypes of operands and results."""
    definition = op_definition(op)
    arguments = [*definition.input_arg, *definition.output_arg]
    types = {name for each in arguments for name in (each.type_attr, each.number_attr, each.type_list_attr)}
    return _HARMLESS.union(types, read, ["_output_shapes"])


def refuse_unread(node: Message, read: tuple[str, ...]) -> None:
    """An attribute that is newer than our op definitions is harmless if it is zero, empty or a dtype."""
    op = node.op
    definition = op_definition(op)
    if definition is None:
        return
    accounted = accounted_for(op, read)
    if accounted.issuperset(node.attr):
        return
    for name in node.attr:
        if name not in accounted and name[:1] != "_":
            default = next((each.default_value for each in definition.attr if each.name == name), None)
            if node.attr[name] != default and not (default is None and _is_off(node.attr[name])):
                raise NodeError(f"its attribute {name!r} has a value with no TFLite form. Export it with the default")


def _is_off(value: Message) -> bool:
    return not any(getattr(holder, field) for holder in (value, value.list) for field in ("b", "i", "f", "s"))
