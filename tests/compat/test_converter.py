"""The recipes of TensorFlow's guide, with `toco_py` in the place of `tf.lite`."""

import pathlib

import numpy as np
import pytest
import tensorflow as tf

import toco_py as lite
from tests.support import DIGITS, ROOT, assert_close, floats, invoke, v1

IMAGES = np.load(ROOT / "examples" / "digits_samples.npz")["image"]


def run(contents, *inputs):
    return invoke(lite.Interpreter(model_content=contents), inputs)


def representative_dataset():
    for image in IMAGES[:40]:
        yield [image[None]]


@pytest.fixture
def converter():
    return lite.TFLiteConverter.from_saved_model(str(DIGITS))


@pytest.fixture
def checked(tmp_path):
    """The report on a converted digits model, once it is known to agree with its source."""

    def check(contents):
        path = tmp_path / "model.tflite"
        path.write_bytes(contents)
        assert lite.verify(DIGITS, path, samples={"image": IMAGES[40:60]}, reference="numpy")
        report = lite.inspect(path)
        inputs, outputs = report["signatures"]["serving_default"].values()
        return report["quantization"]["mode"], inputs[0]["dtype"], outputs[0]["dtype"]

    return check


def test_saved_model(converter):
    interpreter = lite.Interpreter(
        model_content=converter.convert(), experimental_op_resolver_type=lite.experimental.OpResolverType.AUTO
    )
    model = tf.saved_model.load(DIGITS)
    want = model.serve(IMAGES[:4])["probabilities"]
    assert_close(interpreter.get_signature_runner()(image=IMAGES[:4])["probabilities"], want)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_keras_export_has_the_signature_that_tensorflow_keeps(package, tmp_path):
    keras = pytest.importorskip(package)
    keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]).export(str(tmp_path))
    ours, theirs = (
        lite.Interpreter(model_content=each.TFLiteConverter.from_saved_model(str(tmp_path)).convert())
        for each in (lite, tf.lite)
    )
    assert list(ours.get_signature_list()) == list(theirs.get_signature_list()) == ["serving_default"]


def test_only_a_duplicate_that_was_not_asked_for_is_dropped(tmp_path):
    def keys(*arguments):
        contents = lite.TFLiteConverter.from_saved_model(*arguments).convert()
        return set(lite.Interpreter(model_content=contents).get_signature_list())

    both = {"serve", "serving_default"}
    assert keys(DIGITS, sorted(both)) == both == set(lite.convert(DIGITS).signatures)
    sine, cosine = (
        tf.function(lambda x, f=f: f(x)).get_concrete_function(tf.TensorSpec([2])) for f in (tf.sin, tf.cos)
    )
    tf.saved_model.save(tf.Module(), tmp_path / "unlike", {"serve": sine, "serving_default": cosine})
    assert keys(tmp_path / "unlike") == both
    tf.saved_model.save(tf.Module(), tmp_path / "three", {"serve": sine, "serving_default": sine, "other": cosine})
    assert keys(tmp_path / "three") == {"serving_default", "other"}


def test_version_1_saved_model():
    shapes = {"image": tf.TensorShape([2, 8, 8, 1])}
    by_keyword = lite.TFLiteConverter.from_saved_model(
        DIGITS, input_shapes=shapes, tag_set={"serve"}, signature_key="serve"
    )
    by_position = lite.TocoConverter.from_saved_model(DIGITS, None, shapes, None, {"serve"}, "serve")
    assert by_keyword.convert() == by_position.convert()
    assert by_keyword.get_input_arrays() == ["image"]
    assert by_keyword.conversion.signatures["serve"].inputs[0].shape == (2, 8, 8, 1)


class Counter(tf.Module):
    def __init__(self):
        self.total = tf.Variable(10.0)
        initializer = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([5, 6], tf.int64))
        self.table = tf.lookup.StaticHashTable(initializer, -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def add(self, x):
        return {"total": self.total.assign_add(tf.reduce_sum(x))}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, words):
        return self.table.lookup(words), self.total * 2


def test_concrete_functions_become_signatures_that_share_state():
    module = Counter()
    functions = [module.add.get_concrete_function(), module.look_up.get_concrete_function()]
    interpreter = lite.Interpreter(
        model_content=lite.TFLiteConverter.from_concrete_functions(functions, module).convert()
    )
    assert interpreter.get_signature_runner("add")(x=np.float32([1, 2]))["total"] == 13
    found = interpreter.get_signature_runner("look_up")(words=np.array([b"b", b"z"]))
    assert (found["output_0"].tolist(), found["output_1"]) == ([6, -1], 26)
    assert module.total.numpy() == 10


def test_a_bare_concrete_function_keeps_the_order_of_its_arguments():
    weights, offset = tf.Variable(floats(3)), tf.constant(floats(3, seed=1))
    function = tf.function(lambda z, pair, power: (z * weights - pair[0], [pair[1] ** power + offset]))
    spec = tf.TensorSpec([3])
    converter = lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function(spec, [spec, spec], 2)])
    z, a, b = floats(3, 3)
    for got, want in zip(run(converter.convert(), z, a, b), tf.nest.flatten(function(z, [a, b], 2)), strict=True):
        assert_close(got, want)


def test_a_loaded_signature_as_a_concrete_function():
    model = tf.saved_model.load(DIGITS)
    converter = lite.TFLiteConverter.from_concrete_functions([model.signatures["serving_default"]], model)
    assert_close(run(converter.convert(), IMAGES[:2])[0], model.serve(IMAGES[:2])["probabilities"])


def test_session():
    with v1.Graph().as_default(), v1.Session() as session:
        image = v1.placeholder(tf.float32, [None, 4], "image")
        out = tf.identity(image * v1.get_variable("weights", [4]), "out")
        session.run(v1.global_variables_initializer())
        want = session.run(out, {image: floats(2, 4)})
        image.set_shape([2, 4])
        converter = lite.TFLiteConverter.from_session(session, [image], [out])
    assert_close(run(converter.convert(), floats(2, 4))[0], want)
    assert converter.conversion.signatures["serving_default"].inputs[0].shape == (2, 4)


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_session_keeps_its_state(use_resource):
    with v1.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2], "x")
        total = v1.get_variable("total", initializer=[1.0, 2.0], use_resource=use_resource)
        out = tf.identity(v1.assign_add(total, x), "out")
        v1.get_variable("never_initialised", [1])
        with pytest.raises(lite.ConversionError, match="Initialise"):
            lite.TFLiteConverter.from_session(session, [x], [out])
        session.run(total.initializer)
        session.run(out, {x: [10, 10]})
        converter = lite.TFLiteConverter.from_session(session, [x], [out])
    converter.options = {"verify": True}
    interpreter = lite.Interpreter(model_content=converter.convert())
    assert [invoke(interpreter, [np.float32([1, 1])])[0].tolist() for _ in range(2)] == [[12, 13], [13, 14]]


def test_trained_ranges_in_versions_1_and_2():
    with v1.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1, 4], "x")
        fake = tf.quantization.fake_quant_with_min_max_args
        y = fake(fake(x, -2, 2) @ fake(floats(4, 4), -2, 2, narrow_range=True), -8, 8, name="y")
        old, new = (lite.TFLiteConverter.from_session(session, [x], [y]) for _ in range(2))
        want = session.run(y, {x: floats(1, 4)})
    old.inference_type = v1.lite.constants.QUANTIZED_UINT8
    old.quantized_input_stats = {old.get_input_arrays()[0]: (128, 255 / 4)}
    (stored,) = run(old.convert(), np.rint(floats(1, 4) * 255 / 4 + 128).astype(np.uint8))
    assert stored.dtype == np.uint8
    np.testing.assert_allclose((stored - 128.0) * 16 / 255, want, atol=2.01 * 16 / 255)
    new.optimizations = [lite.Optimize.DEFAULT]
    np.testing.assert_allclose(run(new.convert(), floats(1, 4))[0], want, atol=1.01 * 16 / 255)
    assert "QUANTIZE" in new.conversion.operators and "FAKE_QUANT" not in new.conversion.operators


@pytest.mark.parametrize("names", [lite, tf.lite], ids=["our enums", "TensorFlow's"])
class TestQuantization:
    def test_dynamic_range(self, converter, checked, names):
        converter.optimizations = [names.Optimize.DEFAULT]
        assert checked(converter.convert()) == ("dynamic", "float32", "float32")

    def test_float16(self, converter, checked, names):
        converter.optimizations = [names.Optimize.OPTIMIZE_FOR_SIZE]
        converter.target_spec = names.TargetSpec(supported_types=[tf.float16])
        assert checked(converter.convert()) == ("float16", "float32", "float32")

    def test_integers_with_float_fallback(self, converter, checked, names):
        converter.optimizations = {names.Optimize.DEFAULT}
        converter.representative_dataset = names.RepresentativeDataset(representative_dataset)
        assert checked(converter.convert()) == ("int8", "float32", "float32")

    def test_integers_only(self, converter, checked, names):
        converter.optimizations = [names.Optimize.DEFAULT]
        converter.representative_dataset = representative_dataset
        converter.target_spec.supported_ops = [names.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
        converter.inference_output_type = np.int8
        assert checked(converter.convert()) == ("int8", "uint8", "int8")

    def test_16_bit_activations(self, converter, checked, names):
        converter.optimizations = [names.Optimize.DEFAULT]
        converter.representative_dataset = representative_dataset
        converter.target_spec.supported_ops = [names.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
        assert checked(converter.convert()) == ("int16x8", "float32", "float32")


@pytest.mark.parametrize(
    "sample", [lambda x: [x], lambda x: {"image": x}, lambda x: ("serving_default", {"image": x.numpy()})]
)
def test_each_form_of_sample(converter, checked, sample):
    converter.optimizations = [lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: map(sample, tf.data.Dataset.from_tensor_slices(IMAGES).batch(1).take(30))
    assert checked(converter.convert())[0] == "int8"


def test_one_scale_for_dense_layers(converter):
    converter.optimizations = [lite.Optimize.DEFAULT]
    converter.representative_dataset = representative_dataset
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    tensors = lite.Interpreter(model_content=converter.convert()).get_tensor_details()
    scales = {tuple(each["shape"]): each["quantization_parameters"]["scales"].size for each in tensors}
    assert (scales[10, 96], scales[24, 3, 3, 16]) == (1, 24)


def test_one_converter_serves_several_conversions(converter):
    plain = converter.convert()
    converter.post_training_quantize = True
    assert len(converter.convert()) < len(plain)
    converter.optimizations = []
    assert converter.convert() == plain


def test_settings_from_forums_change_nothing(converter):
    plain = converter.convert()
    converter.experimental_new_converter = True
    converter.experimental_new_quantizer = False
    converter.experimental_enable_resource_variables = True
    converter._experimental_lower_tensor_list_ops = False
    converter._experimental_default_to_single_batch_in_tensor_list_ops = True
    converter.allow_custom_ops = True
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    assert converter.convert() == plain


def test_every_public_attribute_of_the_original_can_be_set_to_its_default(converter):
    original = tf.lite.TFLiteConverter([])
    for name, value in vars(original).items():
        if not name.startswith("_") or name.startswith("_experimental"):
            setattr(converter, name, value)
    assert converter.convert() == lite.convert(DIGITS, signatures="serving_default").contents


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("optimisations", "optimizations"),
        ("representative_data", "representative_dataset"),
        ("supported_ops", "target_spec.supported_ops"),
    ],
)
def test_a_misspelt_attribute_raises(converter, name, meant):
    with pytest.raises(AttributeError, match=f"Did you mean '{meant}'"):
        setattr(converter, name, [])
    with pytest.raises(lite.ConversionError, match="Did you mean 'supported_types'"):
        converter.target_spec.supported_type = [tf.float16]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"inference_input_type": tf.int8}, "needs an integer model"),
        ({"inference_output_type": tf.string}, "cannot be string"),
        ({"optimizations": ["DEFUALT"]}, "Did you mean 'DEFAULT'"),
        ({"optimizations": ["DEFAULT"], "target_ops": ["TFLITE_BUILTINS_INT8"]}, "Set representative_dataset"),
        ({"_experimental_calibrate_only": True}, "not supported"),
    ],
)
def test_what_cannot_take_effect_is_refused(converter, settings, expected):
    with pytest.raises(lite.ConversionError, match=expected):
        for name, value in settings.items():
            setattr(converter, name, value)
        converter.convert()


def test_samples_without_optimizations_warn_at_the_call(converter):
    converter.representative_dataset = representative_dataset
    with pytest.warns(UserWarning, match="nothing is quantized") as caught:
        converter.convert()
    assert pathlib.Path(caught[0].filename).name == "test_converter.py"
