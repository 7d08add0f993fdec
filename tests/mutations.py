"""Fuzzes the readers with mutations of our own files. A conversion may only succeed or raise ConversionError.

For a long run: `python -m tests.mutations READER SECONDS`. It prints each kind of failure once.
"""

import itertools
import random
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import google_crc32c
import tensorflow as tf

import toco_py
from tests.importers.keras.support import without_keras
from tests.random_graphs import Builder, Value
from tests.support import DIGITS, floats, trace
from toco_py.errors import InternalError
from toco_py.importers.tensorflow import checkpoint
from toco_py.importers.tflite.source import read_tflite

ODD_NUMBERS = [0, 1, -1, 2, 3, 7, -7, 127, 255, 2**31 - 1, -(2**31)]


def seed_graphs():
    graphs = []
    for seed in range(40):
        model = lambda x, seed=seed: Builder(random.Random(seed), [Value(x, True)]).grow(12)
        graphs.append(trace(model, [floats(2, 4, 4, 2)], [[None, 4, 4, 2]], v1_control_flow=seed % 2)[0].as_graph_def())
    return graphs


def flip_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data))
        data[at] = rng.choice([rng.randrange(256), data[at] ^ 1 << rng.randrange(8), 0, 1, 255])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.03 else data)


def mutate_node(rng, graph_def):
    """Changes that keep the file well-formed, so that they reach deeper than the parser."""
    nodes = rng.choice(
        [graph_def.node, graph_def.node, *(f.node_def for f in graph_def.library.function if f.node_def)]
    )
    node, other = rng.choice(nodes), rng.choice(nodes)
    key = rng.choice([*sorted(node.attr), "T"])
    match rng.randrange(8):
        case 0:
            node.op = other.op
        case 1:
            node.input.append(rng.choice(["", "^", ":"]) + other.name + rng.choice(["", ":1", ":x:9"]))
        case 2 if node.input:
            del node.input[rng.randrange(len(node.input))]
        case 3 if node.input and other.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(other.input)
        case 4:
            node.attr.pop(key, None)
        case 5 if other.attr and other is not node:
            node.attr[key].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
        case 6 if node.op == "Const":
            node.attr["value"].tensor.CopyFrom(
                tf.make_tensor_proto(rng.choices(ODD_NUMBERS, k=rng.randrange(5)), tf.int32)
            )
        case _ if node.attr[key].list.i:
            node.attr[key].list.i[rng.randrange(len(node.attr[key].list.i))] = rng.choice(ODD_NUMBERS)
        case _:
            node.attr[key].i = rng.choice(ODD_NUMBERS)


def graph_mutants(folder):
    seeds = [graph_def.SerializeToString() for graph_def in seed_graphs()]
    model = shutil.copytree(DIGITS, folder / "model")

    def mutant(rng):
        graph_def, choice = tf.compat.v1.GraphDef.FromString(rng.choice(seeds)), rng.random()
        if choice < 0.15:
            (model / "saved_model.pb").write_bytes(flip_bytes(rng, (DIGITS / "saved_model.pb").read_bytes()))
            return model, {}
        for _ in range(rng.choice([1, 1, 2]) * (choice > 0.4)):
            mutate_node(rng, graph_def)
        data = str(graph_def).encode() if choice < 0.18 else graph_def.SerializeToString()
        (folder / "graph.pb").write_bytes(data if choice > 0.4 else flip_bytes(rng, data))
        return folder / "graph.pb", {"outputs": rng.choice(["out0", ()])}

    return mutant


def checkpoint_mutants(folder):
    model = shutil.copytree(DIGITS, folder / "model")
    index = (DIGITS / "variables" / "variables.index").read_bytes()
    (size,), _ = checkpoint._varints(index[-48:], 0, 1)
    size -= 5  # the one data block comes first, and its trailer ends where the next block starts

    def mutant(rng):
        block = flip_bytes(rng, index[: size + 1]).ljust(size + 1)
        checksum = checkpoint._masked(google_crc32c.value(block)).to_bytes(4, "little")  # so that the change is read
        data = block + checksum + index[size + 5 :] if rng.random() < 0.9 else flip_bytes(rng, index)
        (model / "variables" / "variables.index").write_bytes(data)
        return model, {}

    return mutant


def tflite_mutants(folder):
    seeds = [toco_py.convert(DIGITS, quantize=mode).contents for mode in (None, "dynamic", "float16")]
    for graph_def in seed_graphs():
        (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
        seeds.append(toco_py.convert(folder / "graph.pb", outputs="out0").contents)

    def mutant(rng):
        data = rng.choice(seeds)
        (folder / "model.tflite").write_bytes(flip_bytes(rng, data[:3000]) + data[3000:])
        return folder / "model.tflite", {}

    return mutant


def metadata_mutants(folder):
    """Damages the metadata, the record of an adapted input, or the labels' archive."""
    seed = toco_py.convert(DIGITS, task="classify", labels=list("0123456789"), mean=0, std=255, name="Digits").contents
    (folder / "seed.tflite").write_bytes(seed)
    entries = read_tflite(folder / "seed.tflite").metadata
    parts = [entries["TFLITE_METADATA"], entries["toco_py_adapters"], seed[seed.rindex(b"PK\x03\x04") :]]

    def mutant(rng):
        part = bytes(rng.choice(parts))
        path = folder / "model.tflite"
        path.write_bytes(seed.replace(part, flip_bytes(rng, part)[: len(part)].ljust(len(part), b"\0")))
        if rng.random() < 0.3:
            with suppress(toco_py.ConversionError):
                toco_py.inspect(path)
        uint8 = {"input_type": "uint8", "mean": 0, "std": 1}
        return path, rng.choice([{}, {"task": "classify"}, {"task": "embed"}, {"quantize": "dynamic"}, uint8])

    return mutant


def stablehlo_mutants(folder):
    from tests.transforms.lower.stablehlo.jax_cases import exported
    from tests.transforms.lower.stablehlo.test_ops import CASES

    seed = cache(lambda index: exported(*CASES[index])[0].as_graph_def().SerializeToString())

    def mutant(rng):
        graph_def = tf.compat.v1.GraphDef.FromString(seed(rng.randrange(len(CASES))))
        for node in (node for each in graph_def.library.function for node in each.node_def):
            if node.op == "XlaCallModule":
                node.attr["module"].s = flip_bytes(rng, node.attr["module"].s)
        (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
        return folder / "graph.pb", {"outputs": [node.name for node in graph_def.node if node.name.startswith("out")]}

    return mutant


def onnx_mutants(folder):
    from tests.onnx_mutations import mutate_model, seed_models

    seeds = seed_models()

    def mutant(rng):
        seed = rng.choice(seeds)
        data = flip_bytes(rng, seed) if rng.random() < 0.3 else mutate_model(rng, seed, ODD_NUMBERS)
        (folder / "model.onnx").write_bytes(data)
        return folder / "model.onnx", {}

    return mutant


def keras_mutants(folder):
    from tests.importers.keras.mutants import keras_mutant, seed_files

    return partial(keras_mutant, folder, seed_files(folder), flip_bytes, ODD_NUMBERS)


def archive_mutants(folder):
    seeds = [Path(shutil.make_archive(folder / "seed", form, DIGITS)).read_bytes() for form in ("zip", "tar", "gztar")]

    def mutant(rng):
        (folder / "download").write_bytes(flip_bytes(rng, rng.choice(seeds)))
        return folder / "download", {}

    return mutant


READERS = {
    "stablehlo": stablehlo_mutants,
    "graph": graph_mutants,
    "checkpoint": checkpoint_mutants,
    "tflite": tflite_mutants,
    "onnx": onnx_mutants,
    "keras": keras_mutants,
    "archive": archive_mutants,
    "metadata": metadata_mutants,
}


MOST_BYTES, MOST_CPU_SECONDS = 4 << 30, 20


class TooSlowError(BaseException):
    """No reader may take it for damage."""


def try_mutant(mutant, seed):
    """Says whether it converted."""
    path, arguments = mutant(random.Random(seed))
    try:
        with without_keras():  # it would take a second to try what the reader refuses
            return bool(toco_py.convert(path, **arguments).size)
    except InternalError:
        raise
    except toco_py.ConversionError:
        return False


def fuzz(reader, seconds):
    """Under a cap on memory, and on each mutant's time. It needs Linux."""
    import resource
    import signal

    def give_up(number, frame):
        raise TooSlowError

    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, give_up)
    with tempfile.TemporaryDirectory() as scratch:
        make, end, places, converted = READERS[reader](Path(scratch)), time.time() + seconds, set(), 0
        for number in itertools.takewhile(lambda _: time.time() < end, itertools.count()):
            signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
            try:
                converted += try_mutant(make, number)
            except (Exception, TooSlowError) as error:
                frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
                frame = frames[-2 if isinstance(error, TooSlowError) else -1]
                if (place := f"{Path(frame.filename).name}:{frame.lineno} {frame.name}") not in places:
                    places.add(place)
                    print(f"seed {number}: {place}: {error!r:.250}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{number + 1} mutants, {converted} converted, {len(places)} kinds of failure")


if __name__ == "__main__":
    fuzz(sys.argv[1], float(sys.argv[2]))
