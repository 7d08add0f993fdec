import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, check, check_saved_model, convert, floats, invoke, session, v1

X = floats(4, 2)
RUNS = [{"x": floats(4, 2, seed=seed)} for seed in range(3)]


def save(folder, state, step, spec=tf.TensorSpec([4, 2], name="x")):  # noqa: B008
    module = tf.Module()
    module.state = state
    serve = tf.function(lambda x: {"y": step(state, x)}, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(folder), signatures=serve)
    return folder


ROWS, PLACES = [3, 1, 3], [[0, 1], [2, 0]]
UPDATES = {
    "assign": lambda v, x: v.assign(v * 0.5 + x),
    "assign_add": lambda v, x: v.assign_add(x),
    "assign_sub": lambda v, x: v.assign_sub(x),
    **{
        name: lambda v, x, name=name: getattr(v, name)(tf.IndexedSlices(x[:3], ROWS))
        for name in ("scatter_add", "scatter_sub", "scatter_mul", "scatter_div", "scatter_min", "scatter_max")
    },
    "scatter_update": lambda v, x: v.scatter_update(tf.IndexedSlices(x[:2], ROWS[:2])),
    **{
        name: lambda v, x, name=name: getattr(v, name)(PLACES, x[0])
        for name in ("scatter_nd_update", "scatter_nd_add", "scatter_nd_sub", "scatter_nd_min", "scatter_nd_max")
    },
    "slice": lambda v, x: v[1:4:2, 0].assign(x[0]),
}


@pytest.mark.parametrize("update", UPDATES)
def test_writes_carry_over_and_keep_their_order(update, tmp_path):
    def step(state, x):
        before = state + 0
        UPDATES[update](state, x)
        return tf.stack([before, state])

    check_saved_model(save(tmp_path, tf.Variable(X), step), RUNS)


def test_writes_inside_loops_and_branches(tmp_path):
    def step(state, x):
        def body(i, total):
            tf.cond(x[i, 0] > 0, lambda: state.assign_add(x), lambda: state.assign(state * 0.5))
            return i + 1, total + state

        return tf.while_loop(lambda i, _: i < 4, body, (0, state + 0))[1] - state

    check_saved_model(save(tmp_path, tf.Variable(X), step), RUNS)


def test_a_variable_that_changes_its_shape(tmp_path):
    state = tf.Variable(X, shape=[None, 2])
    check_saved_model(save(tmp_path, state, lambda state, x: state.assign(tf.concat([state, x], 0)) * 2), RUNS)


def test_a_write_in_a_dead_branch_leaves_a_constant(tmp_path):
    def step(state, x):
        tf.cond(tf.reduce_sum(state) > 99, lambda: state.assign_add(x) + 0, lambda: x)
        return x + state

    assert check_saved_model(save(tmp_path, tf.Variable(X), step), RUNS).operators == {"ADD": 1, "RESHAPE": 1}


def test_a_variable_that_nothing_reads_is_not_kept(tmp_path):
    def step(state, x):
        state.assign(x)
        return -x

    assert check_saved_model(save(tmp_path, tf.Variable(X), step), RUNS).operators == {"NEG": 1}


def test_signatures_share_state_that_is_initialised_once(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(10.0)
    spec = [tf.TensorSpec([], name="x")]
    add = tf.function(lambda x: {"y": module.total.assign_add(x)}, input_signature=spec)
    scale = tf.function(lambda x: {"y": module.total * x}, input_signature=spec)
    tf.saved_model.save(module, str(tmp_path), signatures={"add": add, "scale": scale})
    for load in RUNTIMES.values():
        interpreter = load(convert(tmp_path).contents)
        calls = [("add", 1), ("scale", 2), ("add", 4), ("scale", 1)]
        results = [interpreter.get_signature_runner(key)(x=np.array(x, np.float32))["y"] for key, x in calls]
        assert results == [11, 22, 15, 15]


WORDS = np.array([b"b", b"?", b"a", b"c"], object)
WORDS_SPEC = tf.TensorSpec([4], tf.string, "x")
NUMBERS = np.int64([5, -3, 7, 10**12, 6, 0, 2**62])
TABLES = {
    "string to int64": ([b"a", b"b"], np.int64([4, 5]), WORDS),
    "string to int32": ([b"a", b"b"], np.int32([4, 5]), WORDS),
    "string to float": ([b"a", b"b"], np.float32([0.5, 2]), WORDS),
    "string to string": ([b"a", b"b"], np.array([b"x", b"yz"], object), WORDS),
    "int64 to string": (np.int64([5, 7]), np.array([b"x", b"yz"], object), NUMBERS),
    "close int64 keys": (np.int64([7, 5, -3]), np.float32([1, 2, 3]), NUMBERS),
    "scattered int64 keys": (np.int64([10**12, 5, -3, 900, 7]), np.int64([1, 2, 3, 4, 5]), NUMBERS),
    "int32 keys": (np.int32([1, 2**31 - 1, 4]), np.int32([7, 8, 9]), np.int32([[4, 2**31 - 1], [-(2**31), 1]])),
}


@pytest.mark.parametrize("case", TABLES)
def test_lookup_tables(case):
    keys, values, wanted = TABLES[case]

    def model(x):
        default = tf.constant(b"none" if values.dtype == object else -1, tf.as_dtype(values.dtype))
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
        return table.lookup(x), table.lookup(tf.constant(wanted)), table.size(), tf.size(table.export()[0])

    check(model, wanted)


def save_vocabulary(folder, text):
    (folder / "words.txt").write_bytes(text)
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    return save(folder / "model", table, lambda table, x: table.lookup(x), WORDS_SPEC)


@pytest.mark.parametrize("text", [b"a\nb\nc\n", b"a\r\nb\r\nc", b"c\ncaf\xc3\xa9\nb\n"])
def test_a_table_from_an_asset(text, tmp_path):
    check_saved_model(save_vocabulary(tmp_path, text), [{"x": WORDS.astype("S")}])


def test_an_asset_cannot_come_from_outside_the_model(tmp_path):
    model = save_vocabulary(tmp_path, b"secret\n")
    asset, graph = model / "assets" / "words.txt", model / "saved_model.pb"
    asset.unlink()
    asset.symlink_to(tmp_path / "words.txt")
    with pytest.raises(toco_py.ConversionError, match=r"needs the file 'words\.txt'"):
        convert(model)
    (tmp_path / "ds.txt").write_text("secret\n")
    graph.write_bytes(graph.read_bytes().replace(b"words.txt", b"../ds.txt"))
    with pytest.raises(toco_py.ConversionError, match=r"needs the file 'ds\.txt'"):
        convert(model)


def test_a_mutable_table_is_read_from_the_checkpoint(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0])
    table.insert(["a", "c"], X[:2])
    check_saved_model(save(tmp_path, table, lambda table, x: table.lookup(x), WORDS_SPEC), [{"x": WORDS.astype("S")}])


def test_a_table_beside_a_written_variable(tmp_path):
    state = [
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], np.int64([3])), 1),
        tf.Variable(np.int64(0)),
    ]
    step = lambda state, x: state[1].assign_add(tf.reduce_sum(state[0].lookup(x)))
    check_saved_model(save(tmp_path, state, step, WORDS_SPEC), [{"x": WORDS.astype("S")}] * 2)


def test_a_branch_with_an_empty_result_still_writes(tmp_path):
    def step(state, x):
        nothing = tf.cond(x[0, 0] < 9, lambda: (state.assign_add(x) + 0)[:0], lambda: x[:0])
        return tf.concat([nothing, state], 0)

    check_saved_model(save(tmp_path, tf.Variable(X), step), RUNS)


def check_checkpoint(folder, model):
    """Compares calls in a row of a TF1 graph that is saved with its variables."""
    with tf.Graph().as_default() as graph, session(graph) as running:
        x = v1.placeholder(tf.float32, [4, 2], "x")
        y = tf.identity(model(x), "y")
        running.run([v1.global_variables_initializer(), v1.tables_initializer()])
        v1.train.Saver().save(running, str(folder / "model"))
        expected = [running.run(y, {x: run["x"]}) for run in RUNS]
    for load in RUNTIMES.values():
        interpreter = load(convert(folder / "model.meta", outputs="y").contents)
        for run, want in zip(RUNS, expected, strict=True):
            assert_close(invoke(interpreter, [run["x"]])[0], want)


REFERENCE_UPDATES = {
    **{op: lambda x: {"value": x} for op in ("Assign", "AssignAdd", "AssignSub")},
    **{
        f"Scatter{how}": lambda x: {"indices": [3, 1], "updates": x[:2]}
        for how in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
    },
    **{
        f"ScatterNd{how}": lambda x: {"indices": PLACES, "updates": x[0]}
        for how in ("Update", "Add", "Sub", "Min", "Max")
    },
    "StridedSliceAssign": lambda x: {"begin": [1], "end": [3], "strides": [1], "value": x[:2]},
}


@pytest.mark.parametrize("op", REFERENCE_UPDATES)
def test_reference_variables_of_tf1(op, tmp_path):
    def model(x):
        state = v1.Variable(X, use_resource=False)
        with tf.control_dependencies([getattr(tf.raw_ops, op)(ref=state, **REFERENCE_UPDATES[op](x))]):
            return state * tf.cast(v1.is_variable_initialized(state), tf.float32)

    check_checkpoint(tmp_path, model)


@pytest.mark.parametrize("uses_resources", [False, True])
def test_counting_calls(uses_resources, tmp_path):
    def model(x):
        calls = v1.Variable(0, use_resource=uses_resources)
        count = calls.count_up_to(99)
        if uses_resources:
            count += tf.raw_ops.VariableShape(input=v1.Variable(X).handle)[0] + tf.cast(
                calls.is_initialized(), tf.int32
            )
        return x * tf.cast(count, tf.float32)

    check_checkpoint(tmp_path, model)


def test_tables_of_early_tf1(tmp_path):
    (tmp_path / "sizes.txt").write_text("1\t0.5\n0\t2\n")

    def model(x):
        raw, keys = tf.raw_ops, tf.cast(x * 2, tf.int64)
        tables = [raw.HashTable(key_dtype=tf.int64, value_dtype=tf.float32, shared_name=name) for name in "abc"]
        contents = {"keys": np.int64([1, -1]), "values": X[0]}
        fills = [
            raw.InitializeTable(table_handle=tables[0], **contents),
            raw.LookupTableImport(table_handle=tables[1], **contents),
            raw.InitializeTableFromTextFile(
                table_handle=tables[2], filename=str(tmp_path / "sizes.txt"), key_index=0, value_index=1
            ),
        ]
        tables.append(raw.HashTableV2(key_dtype=tf.int64, value_dtype=tf.float32))
        fills.append(raw.InitializeTableV2(table_handle=tables[3], **contents))
        for fill in fills:
            v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
        found = [raw.LookupTableFind(table_handle=table, keys=keys, default_value=9.0) for table in tables[:3]]
        found.append(raw.LookupTableFindV2(table_handle=tables[3], keys=keys, default_value=9.0))
        _, values = raw.LookupTableExport(table_handle=tables[2], Tkeys=tf.int64, Tvalues=tf.float32)
        size = tf.cast(raw.LookupTableSize(table_handle=tables[0]), tf.float32)
        return tf.stack(found) * v1.Variable(2.0) + size + tf.reduce_sum(values)

    check_checkpoint(tmp_path, model)


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_variable_that_is_set_when_the_model_is_loaded(is_constant, tmp_path):
    with tf.Graph().as_default() as graph, session(graph) as running:
        x, state = v1.placeholder(tf.float32, [4, 2]), v1.Variable(X[0])
        on_load = state.assign(X[1] if is_constant else tf.linalg.svd(X, compute_uv=False), read_value=False)
        running.run(state.initializer)
        v1.saved_model.simple_save(running, str(tmp_path / "model"), {"x": x}, {"y": x + state}, on_load)
    if is_constant:
        check_saved_model(tmp_path / "model", RUNS)
    else:
        with pytest.raises(toco_py.ConversionError, match="gets a new value at each load"):
            convert(tmp_path / "model")
