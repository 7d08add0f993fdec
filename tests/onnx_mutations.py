"""Seeds and well-formed changes for fuzzing the ONNX reader and its lowerings."""

import numpy as np

from tests.support import floats
from tests.transforms.lower.onnx import test_control_flow, test_ops, test_windows
from tests.transforms.lower.onnx.cases import node_model, onnx, opened, parse

TABLES = (
    test_ops.test_elementwise,
    test_ops.test_arrays,
    test_ops.test_reductions_products_and_signals,
    test_ops.test_attention,
    test_windows.test_image_ops,
)


def seed_models():
    """The rows of the tests' tables, and models with windows, recurrence and subgraphs."""
    rows = [row.values for table in TABLES for row in table.pytestmark[0].args[1]]
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1], "dilations": [1, 1]}
    rows += [(op, [test_windows.IMAGE, floats(4, 2, 3, 2)], {"group": 2, **window}) for op in ("Conv", "ConvTranspose")]
    rows += [(op, [test_windows.IMAGE], {"ceil_mode": 1, **window}) for op in ("MaxPool", "AveragePool")]
    for op, gates in test_control_flow.GATES.items():
        inputs = [opened([5, 2, 4], [3, 3, 4]), floats(1, 3 * gates, 4), floats(1, 3 * gates, 3)]
        rows.append((op, inputs, {"hidden_size": 3, "outputs": 2}))
    models = []
    for op, inputs, arguments in rows:
        attributes = {name: value for name, value in arguments.items() if name not in ("oracle", "tolerance")}
        models.append(node_model(op, *inputs, is_open=len(models) % 2, **attributes)[0])
    for body in [*test_control_flow.SEQUENCES.values()] * 8:
        models.append(parse(f"g (float[n, 4] x) => (y) {{ {test_control_flow.NUMBERS} {body} }}"))
    return [model.SerializeToString() for model in models]


def mutate_model(rng, data, numbers):
    model = onnx.ModelProto.FromString(data)
    bodies = [each.g for node in model.graph.node for each in node.attribute if each.g.node]
    graph = rng.choice([model.graph, *bodies])
    node, other = rng.choice(graph.node), rng.choice(graph.node)
    attribute = rng.choice(node.attribute) if node.attribute else None
    sizes = [size for x in graph.input for size in x.type.tensor_type.shape.dim]
    match rng.randrange(10):
        case 0:
            node.op_type = rng.choice(onnx.defs.get_all_schemas()).name
        case 1 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *other.input, *other.output])
        case 2:
            del (names := rng.choice([node.input, node.output]))[rng.randrange(len(names) + 1) :]
        case 3 if graph.initializer:
            tensor = rng.choice(graph.initializer)
            values = np.array(rng.choices(numbers, k=rng.choice([0, 1, 2, 4])), rng.choice([np.int64, np.float32]))
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        case 4 if sizes:
            rng.choice(sizes).dim_value = rng.choice(numbers)
        case 5 if graph.input:
            del rng.choice(graph.input).type.tensor_type.shape.dim[rng.randrange(3) :]
        case 6 if graph.input:
            rng.choice(graph.input).type.tensor_type.elem_type = rng.randrange(24)
        case 7:
            model.opset_import[0].version = rng.randrange(30)
        case _ if attribute and attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(numbers)
        case _ if attribute:
            attribute.type, attribute.i = attribute.INT, rng.choice(numbers)
    return model.SerializeToString()
