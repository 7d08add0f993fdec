"""Files that another converter wrote, or that are edited by hand, go through a round trip."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import toco_py
from tests.support import DIGITS, RUNTIMES, assert_close, floats, invoke
from toco_py import ConversionError
from toco_py.importers.request import Request
from toco_py.importers.sources import open_model
from toco_py.model import costs, weights

load = RUNTIMES["LiteRT plain"]
IMAGES = floats(3, 8, 8, 1, low=0, high=1)


def unpacked(contents):
    return schema.ModelT.InitFromPackedBuf(contents, 0)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.fixture
def again(tmp_path):
    def convert(contents, **arguments):
        (tmp_path / "in.tflite").write_bytes(contents)
        return toco_py.convert(tmp_path / "in.tflite", **arguments)

    return convert


@pytest.fixture(scope="module")
def digits():
    return tf.lite.TFLiteConverter.from_saved_model(str(DIGITS)).convert()


def by_the_peer(function, *shapes, **settings):
    concrete = tf.function(function).get_concrete_function(*map(tf.TensorSpec, shapes))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    vars(converter).update(settings)
    return converter.convert()


def assert_same_answers(before, after, *runs):
    first, second = load(before), load(after)
    for inputs in runs:
        for got, want in zip(invoke(second, inputs), invoke(first, inputs), strict=True):
            assert_close(got, want)


def load_input(contents):
    dtype = load(contents).get_input_details()[0]["dtype"]
    return IMAGES if dtype == np.float32 else (IMAGES * 255).astype(dtype)


def test_interface_survives(again, digits):
    def interface(contents):
        interpreter = load(contents)
        details = [*interpreter.get_input_details(), *interpreter.get_output_details()]
        return interpreter.get_signature_list(), [(each["name"], list(each["shape_signature"])) for each in details]

    contents = again(digits).contents
    assert interface(contents) == interface(digits)
    assert_same_answers(digits, contents, [IMAGES])


def test_cutting_and_fixing_shapes(again, digits):
    graph = unpacked(digits).subgraphs[0]
    middle = graph.tensors[graph.operators[1].outputs[0]].name.decode()
    head = again(digits, outputs=middle, inputs={"image": [3, 8, 8, 1]})
    tail = again(digits, inputs=middle)
    assert head.operators == {"CONV_2D": 1, "MAX_POOL_2D": 1}
    assert [each.outputs[0].shape for each in head.signatures.values()] == [(3, 4, 4, 16)]
    (got,) = invoke(load(tail.contents), invoke(load(head.contents), [IMAGES]))
    assert_close(got, invoke(load(digits), [IMAGES])[0])
    with pytest.raises(ConversionError, match=r"no tensor 'imag'\. Did you mean 'image'"):
        again(digits, inputs="imag")
    with pytest.raises(ConversionError, match="does not take the new input shapes"):
        again(digits, inputs={"image": [1, 12, 12, 1]})


def tensor_descriptions(inputs, outputs):
    """A TFLITE_METADATA that only names tensors."""
    builder = flatbuffers.Builder()

    def table(slots):
        builder.StartObject(4)
        for slot, offset in slots.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    sides = [vector([table({0: builder.CreateString(name)}) for name in side]) for side in (inputs, outputs)]
    builder.Finish(table({3: vector([table({2: sides[0], 3: sides[1]})])}), b"M001")
    return bytes(builder.Output())


def described_names(contents):
    def children(table, slot):
        field = table.Offset(4 + 2 * slot)
        places = (table.Indirect(table.Vector(field) + 4 * index) for index in range(table.VectorLen(field)))
        return [flatbuffers.Table(table.Bytes, place) for place in places]

    model = unpacked(contents)
    data = {x.name: bytes(model.buffers[x.buffer].data) for x in model.metadata}[b"TFLITE_METADATA"]
    (subgraph,) = children(flatbuffers.Table(data, int.from_bytes(data[:4], "little")), 3)
    return [[x.String(x.Pos + x.Offset(4)) if x.Offset(4) else None for x in children(subgraph, at)] for at in (2, 3)]


def test_tensor_descriptions_follow_a_cut(again):
    def function(a, b):
        hidden = tf.sin(a, "hidden")
        return tf.cos(hidden) + b, tf.exp(b)

    model = unpacked(by_the_peer(function, [2], [2]))
    graph = model.subgraphs[0]
    keys = {x.tensorIndex: x.name for x in (*model.signatureDefs[0].inputs, *model.signatureDefs[0].outputs)}
    inputs, outputs = ([keys[index] for index in side] for side in (graph.inputs, graph.outputs))
    model.buffers.append(schema.BufferT(data=list(tensor_descriptions(inputs, outputs))))
    model.metadata.append(schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers) - 1))
    for arguments, expected in [
        ({}, [inputs, outputs]),
        ({"outputs": ["output_1"]}, [[b"b"], [b"output_1"]]),
        ({"outputs": ["hidden", "output_0"]}, [inputs, [None, b"output_0"]]),
        ({"inputs": ["hidden"]}, [[None, b"b"], outputs]),
        ({"bind": {"a": 1}}, [[b"b"], outputs]),
    ]:
        assert described_names(again(packed(model), **arguments).contents) == expected


def test_metadata_and_appended_files_survive_quantization(again, digits):
    model = unpacked(digits)
    model.buffers.append(schema.BufferT(data=list(b"described")))
    model.metadata.append(schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers) - 1))
    file = io.BytesIO(packed(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "zero\none")
    contents = again(file.getvalue(), quantize="dynamic").contents
    result = unpacked(contents)
    assert {x.name: bytes(result.buffers[x.buffer].data) for x in result.metadata}[b"TFLITE_METADATA"] == b"described"
    assert zipfile.ZipFile(io.BytesIO(contents)).read("labels.txt") == b"zero\none"
    assert contents[int.from_bytes(contents[-6:-2], "little") :].startswith(b"PK\x01\x02")  # offsets are absolute


@pytest.mark.parametrize("mode", ["dynamic", "int4", "int8", "int16x8", "uint8"])
def test_quantization_survives(again, mode):
    before = toco_py.convert(DIGITS, quantize=mode, calibration=IMAGES).contents
    after = again(before).contents
    assert len(after) == pytest.approx(len(before), abs=64)
    assert_same_answers(before, after, [load_input(before)])


def test_sparsity_survives(again):
    matrix = floats(64, 32) * (floats(64, 32, seed=1) > 1.6)
    before = by_the_peer(lambda x: x @ matrix, [1, 64], optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
    after = again(before).contents
    assert any(tensor.sparsity for tensor in unpacked(after).subgraphs[0].tensors)
    assert_same_answers(before, after, [floats(1, 64)])


def test_loops_whose_shapes_grow(again):
    def function(x):
        step = lambda rows: [tf.concat([rows, rows * 2], 0)]
        return tf.while_loop(lambda rows: tf.reduce_sum(rows) < 99, step, [x], [tf.TensorShape([None, 2])])

    before = by_the_peer(function, [1, 2])
    assert_same_answers(before, again(before).contents, [np.float32([[1, 2]])], [np.float32([[30, 2]])])


def test_signatures_share_variables_and_their_initializer(again, tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0])
    add = tf.function(lambda x: {"y": module.total.assign_add(x)}, input_signature=[tf.TensorSpec([1])])
    look = tf.function(lambda x: {"y": module.total * x}, input_signature=[tf.TensorSpec([1])])
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures={"add": add, "look": look})
    interpreter = load(again(toco_py.convert(tmp_path / "saved").contents).contents)
    interpreter.get_signature_runner("add")(x=np.float32([4]))
    assert interpreter.get_signature_runner("look")(x=np.float32([2]))["y"] == 10


def recurrent_model(code=schema.BuiltinOperator.RNN, **code_fields):
    values = [None, floats(3, 2), floats(3, 3), floats(3), None, None]
    shapes = [(1, 2), (3, 2), (3, 3), (3,), (1, 3), (1, 3)]
    tensors = [
        schema.TensorT(shape=shape, buffer=index + 1, name=f"t{index}", isVariable=index == 4)
        for index, shape in enumerate(shapes)
    ]
    op = schema.OperatorT(inputs=[0, 1, 2, 3, 4], outputs=[5])
    op.builtinOptionsType, op.builtinOptions = schema.BuiltinOptions.RNNOptions, schema.RNNOptionsT(4)
    return schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(min(code, 127), builtinCode=code, **code_fields)],
        subgraphs=[schema.SubGraphT(tensors, [0], [5], [op])],
        buffers=[schema.BufferT(None if x is None else x.reshape(-1).view(np.uint8)) for x in (None, *values)],
    )


def test_a_builtin_without_a_class_keeps_its_options_version_and_state(again):
    before = packed(recurrent_model(version=2))
    after = again(before).contents
    assert unpacked(after).operatorCodes[0].version == 2
    assert_same_answers(before, after, [floats(1, 2)], [floats(1, 2)])
    with pytest.raises(ConversionError, match="made for the sizes that the file declares"):
        again(before, inputs={"t0": [4, 2]})


def test_custom_ops_survive(again):
    model = recurrent_model(schema.BuiltinOperator.CUSTOM, customCode="Mine", version=3)
    model.subgraphs[0].operators[0].customOptions = list(b"settings")
    result = again(packed(model))
    after = unpacked(result.contents)
    assert result.custom_operators == ["Mine"] and after.operatorCodes[0].version == 3
    assert bytes(after.subgraphs[0].operators[0].customOptions) == b"settings"


def test_what_cannot_be_kept_is_refused(again):
    with pytest.raises(ConversionError, match="builtin operator number 999, which toco_py cannot keep"):
        again(packed(recurrent_model(999)))
    model = recurrent_model()
    model.metadata = [schema.MetadataT(name="OfflineMemoryAllocation", buffer=2)]
    with pytest.raises(ConversionError, match="memory plan"):
        again(packed(model))


def test_damaged_files_convert_or_are_refused(again):
    contents, rng = toco_py.convert(DIGITS, quantize="int8", calibration=IMAGES).contents, np.random.default_rng(0)
    with pytest.raises(ConversionError, match="cut short"):
        again(contents[: len(contents) // 2])
    refused = 0
    for position, value in zip(rng.integers(8, 3000, 300), rng.integers(256, size=300), strict=True):
        try:
            again(contents[:position] + bytes([value]) + contents[position + 1 :])
        except ConversionError:
            refused += 1
    assert 0 < refused < 300


def test_weights_are_views_whose_pages_can_be_released(digits, tmp_path):
    (tmp_path / "in.tflite").write_bytes(digits)
    stored = costs.parameters(open_model(tmp_path / "in.tflite").read(Request(), {}))
    assert {weights.mapping_of(x.base).size() for x in stored} == {len(digits)}
