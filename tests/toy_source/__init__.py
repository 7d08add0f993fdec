"""A whole source in one folder. A file is `TOY`, then a line for each op, applied in turn to a vector of four."""

import math
from collections import Counter

from toco_py import ops
from toco_py.importers.source import Source, SourceFacts
from toco_py.model import Graph, Model, Signature
from toco_py.ops.source import SourceOp
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.compose import special
from toco_py.transforms.resolve.dialect import Dialect

DIALECT = Dialect("Toy", __name__)


@DIALECT.lowers("Softplus")
def softplus(g, x):
    return special.softplus(g, x)


@DIALECT.lowers("Sin")  # TensorFlow has an op of this name too
def sine_of_degrees(g, x):
    return g.add(ops.Sin(), g.mul(x, math.pi / 180))


class ToyOp(SourceOp):
    dialect = __name__


class ToySource(Source):
    dialect = __name__

    def __init__(self, path):
        self.path, self.ops = path, path.read_text().split()[1:]

    def describe(self):
        return SourceFacts("Toy", Counter(self.ops))

    def read(self, request, inferred):
        graph = Graph()
        x = graph.add_input(FLOAT32, (4,), "x")
        for line, op in enumerate(self.ops, 2):
            x = graph.add_operator(ToyOp(op=op, attrs={}, result_count=1), [x], f"line {line}").output
        graph.outputs = [x]
        return Model([Signature("main", graph, ["x"], ["y"])])


def open_source(path, tags):
    return ToySource(path)
