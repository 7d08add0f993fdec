"""ONNX files: their tensors, cuts, shapes and external data, and what is refused."""

import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import toco_py
from tests.support import ROOT, RUNTIMES, assert_close, floats, invoke
from tests.transforms.lower.onnx.cases import check_model, convert_model, onnx, parse, refusal
from toco_py.importers.request import Request
from toco_py.importers.sources import open_model
from toco_py.model import weights

WEIGHTS = floats(4, 3)
ELEMENT_TYPES = "FLOAT FLOAT16 BFLOAT16 DOUBLE BOOL INT8 UINT16 INT64 UINT32 INT4 UINT4 INT2"
NETWORK = """g (float[batch, 4] x, float[batch, 3] shift) => (float[batch, 3] y, float[batch, 3] hidden) {
    [dense] hidden = MatMul(x, weights)  moved = Add(hidden, shift)  y = Tanh(moved)
}"""


def network(text=NETWORK, values=WEIGHTS):
    model = parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, "weights"))
    return model


def interface(model, **options):
    (signature,) = convert_model(model, **options).result.signatures.values()
    return [str(x) for x in signature.inputs], [str(y) for y in signature.outputs]


def saved(model, folder, **arguments):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **arguments)
    return folder / "model.onnx"


def with_external_data(folder):
    return saved(network(), folder, save_as_external_data=True, location="model.onnx.data", size_threshold=0)


def refusal_of(path, *arguments, **options):
    with pytest.raises(toco_py.ConversionError) as caught:
        toco_py.convert(path, *arguments, **options)
    return caught.value.with_flags


def test_names_and_order_are_kept():
    assert interface(network()) == (["x float32[?,4]", "shift float32[?,3]"], ["y float32[?,3]", "hidden float32[?,3]"])


def test_a_size_that_is_given_for_one_input_fixes_those_that_share_its_name():
    assert interface(network(), shapes={"x": [5, 4]})[0] == ["x float32[5,4]", "shift float32[5,3]"]


@pytest.mark.parametrize("name", ["?", "", "-1", "None"])
def test_sizes_without_a_real_name_are_not_shared(name):
    model = parse("g (float[n] a, float[n] b) => (y) { c = Add(a, b)  y = Shape(c) }")
    for x in model.graph.input:
        x.type.tensor_type.shape.dim[0].dim_param = name
    check_model(model, [floats(1), floats(3)])


def test_a_name_that_one_input_repeats_is_a_label():
    check_model(parse("g (float[n, n] x) => (y) { t = Transpose(x)  y = Shape(t) }"), [floats(2, 3)])


def test_cuts_and_bindings():
    assert interface(network(), outputs="hidden") == (["x float32[?,4]"], ["hidden float32[?,3]"])
    assert interface(network(), inputs="moved", outputs="y") == (["moved float32[?,3]"], ["y float32[?,3]"])
    assert interface(network(), bind={"shift": [[1, 2, 3]]})[0] == ["x float32[?,4]"]
    assert "its result is 'hidden'" in refusal(network(), outputs="dense")
    assert "Did you mean 'moved'" in refusal(network(), inputs="move")
    assert "is given twice" in refusal(network(), inputs="x", bind={"x": 1})
    assert "has no signature 'other'" in refusal(network(), signatures="other")


def test_a_cut_after_an_unknown_op_takes_its_declared_type():
    model = parse("g (float[2] x) => (y) <int32[2] ids> { ids = own.Mystery(x)  y = Neg(ids) }")
    assert interface(model, inputs="ids") == (["ids int32[2]"], ["y int32[2]"])


def test_only_a_batch_size_that_the_model_does_not_rely_on_can_change():
    model = network("g (float[1, 4] x) => (y) { y = MatMul(x, weights) }")
    assert interface(model, shapes={"x": [8, 4]})[1] == ["y float32[8,3]"]
    assert "contradicts" in refusal(model, shapes={"x": [1, 5]})
    fixed = parse("g (float[1, 4] x) => (y) { sizes = Constant<value_ints=[1, 2, 2]>()  [fold] y = Reshape(x, sizes) }")
    assert "'fold'" in refusal(fixed, shapes={"x": [8, 4]})


def test_weights_that_old_files_list_as_inputs_are_constants():
    model = network("g (float[2, 4] x, float[4, 3] weights) => (y) { y = MatMul(x, weights) }")
    assert interface(model)[0] == ["x float32[2,4]"]


def test_nodes_may_come_in_any_order_but_in_no_cycle():
    check_model(parse("g (float[2] x) => (y, x) { y = Add(a, b)  b = Neg(a)  a = Exp(x) }"), [floats(2)])
    assert "is part of a cycle" in refusal(parse("g (float[2] x) => (y) { y = Add(x, a)  a = Neg(y) }"))
    assert "nothing computes the tensor 'a'" in refusal(parse("g (float[2] x) => (y) { y = Add(x, a) }"))


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize(
    "name",
    ELEMENT_TYPES.split(),
)
def test_each_way_to_store_a_tensor(name, is_raw):
    code = getattr(onnx.TensorProto, name)
    values = np.array([1, 0, 0 if name.startswith(("U", "BOOL")) else -2]).astype(
        onnx.helper.tensor_dtype_to_np_dtype(code)
    )
    model = parse("g (float[3] x) => (y) { c = Cast<to=1>(w)  y = Add(x, c) }")
    listed = onnx.helper.make_tensor("w", code, [3], values)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, "w") if is_raw else listed)
    check_model(model, [floats(3)], oracle=lambda model, runs: [[runs[0][0] + values.astype(np.float32)]])


def test_a_sparse_initializer():
    model = parse("g (float[2, 2] x) => (y) { y = Add(x, w) }")
    values, places = (
        onnx.numpy_helper.from_array(floats(2), "w"),
        onnx.numpy_helper.from_array(np.array([[0, 1], [1, 1]])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    check_model(model, [floats(2, 2)])


def test_large_weights_are_views_of_the_file(tmp_path):
    values = floats(1100, 1000)
    path = saved(network("g (float[1, 1100] x) => (y) { y = MatMul(x, weights) }", values), tmp_path)
    constant = open_model(path).read(Request(), {}).graphs[0].arrays["weights"]
    assert weights.mapping_of(constant.base) is not None
    assert np.array_equal(constant.data, values)


def test_external_data(tmp_path):
    path = with_external_data(tmp_path)
    assert toco_py.convert(path).contents == convert_model(network()).contents
    assert "is an input itself" in refusal_of(path, tmp_path / "model.onnx.data")
    (tmp_path / "model.onnx.data").write_bytes(b"short")
    assert "model.onnx.data is damaged: it ends before tensor 'weights' does" in refusal_of(path)
    (tmp_path / "model.onnx.data").unlink()
    assert "'model.onnx.data', which is missing" in refusal_of(path)


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_external_data_comes_only_from_the_folder_of_the_model(tmp_path):
    data = with_external_data(tmp_path / "other").with_suffix(".onnx.data")
    model = onnx.load(tmp_path / "other" / "model.onnx", load_external_data=False)
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "link").symlink_to(data)
    for location in ("../other/model.onnx.data", str(data), "link"):
        model.graph.initializer[0].external_data[0].value = location
        (tmp_path / "own" / "model.onnx").write_bytes(model.SerializeToString())
        assert "outside its folder" in refusal_of(tmp_path / "own" / "model.onnx")


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_download_cache_of_links(tmp_path):
    path = with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "model.onnx.data"):
        (tmp_path / "snapshot" / name).symlink_to(path.with_name(name))
    assert toco_py.convert(tmp_path / "snapshot" / "model.onnx").contents == toco_py.convert(path).contents


def test_an_archive_with_external_data(tmp_path):
    path = with_external_data(tmp_path / "model")
    (tmp_path / "model" / "input_0.pb").write_bytes(b"a sample")
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "model")
    assert toco_py.convert(archive).contents == toco_py.convert(path).contents


def test_damaged_and_foreign_files(tmp_path):
    path = saved(network(), tmp_path)
    path.write_bytes(path.read_bytes()[:-30])
    assert "is damaged: it is cut short" in refusal_of(path)
    model = network()
    model.graph.initializer[0].dims[0] = 2**40
    assert "do not fit its shape" in refusal(model)
    assert "reads opsets up to" in refusal(parse("g (float x) => (y) { y = Neg(x) }", opset=99))
    assert "TFLite takes plain tensors" in refusal(parse("g (seq(float) x) => (y) { y = SequenceLength(x) }"))
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02")
    assert "torch.onnx.export(model.eval()" in refusal_of(tmp_path / "model.pt")


@pytest.mark.parametrize(
    "request_", [{}, {"inputs": "hidden", "outputs": "y"}, {"outputs": "moved", "bind": {"shift": [[1, 2, 3]]}}]
)
def test_verify_runs_onnxruntime(request_, tmp_path):
    path = with_external_data(tmp_path)
    toco_py.convert(path, tmp_path / "model.tflite", **request_)
    result = toco_py.verify(path, tmp_path / "model.tflite", bind=request_.get("bind", {}))
    assert result.passed
    assert result.reference.startswith("onnxruntime")


def test_verify_fails_on_other_weights(tmp_path):
    toco_py.convert(saved(network(values=WEIGHTS + 0.1), tmp_path), tmp_path / "model.tflite")
    assert not toco_py.verify(saved(network(), tmp_path), tmp_path / "model.tflite").passed


@pytest.mark.parametrize("options", [{"quantize": "dynamic"}, {"quantize": "float16"}, {"target": "micro"}])
def test_modes_and_targets(options):
    inputs = [floats(1, 4), floats(1, 3)]
    y, _ = invoke(RUNTIMES["LiteRT plain"](convert_model(network(), **options).contents), inputs)
    assert_close(y, np.tanh(inputs[0] @ WEIGHTS + inputs[1]), 0.05)


def test_neither_onnx_nor_tensorflow_is_imported(tmp_path):
    script = (
        "import sys; sys.modules.update(onnx=None, onnxruntime=None, tensorflow=None); from toco_py.cli import main;"
        " main(['convert', sys.argv[1], '-o', sys.argv[2]]); main(['inspect', sys.argv[1]])"
    )
    command = [sys.executable, "-c", script, saved(network(), tmp_path), tmp_path / "model.tflite"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "ONNX (opset 21)" in done.stdout
    assert "MatMul" in done.stdout


@pytest.mark.parametrize(
    ("shape", "node", "cause"),
    [
        ("1, 4, 2147483647, 8", 'DepthToSpace <blocksize = 2, mode = "CRD"> (x)', "larger than TFLite allows"),
        ("2, count", "TopK <k = -1> (x)", "gives a size of -1"),
    ],
)
def test_a_size_that_no_file_can_hold_is_refused(shape, node, cause, tmp_path):
    results = "y, indices" if "TopK" in node else "y"
    model = parse(f"g (float[{shape}] x) => (y) {{ [culprit] {results} = {node} }}")
    model.opset_import[0].version = 9 if "TopK" in node else 21
    with pytest.raises(toco_py.ConversionError, match=f"node 'culprit'.*{cause}"):
        toco_py.convert(saved(model, tmp_path))
