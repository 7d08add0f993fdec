"""A whole target in one folder: a runtime with static shapes that lacks TANH and wants its name in the file."""

from toco_py import ops
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.target import Target


@transformation(ops.Tanh)
def tanh_by_sigmoid(graph, op_index):
    g, (x,) = Builder(graph), graph[op_index].inputs
    return graph.replace(op_index, g.sub(g.mul(g.add(ops.Logistic(), g.mul(x, 2)), 2), 1))


class Toy(Target):
    name = "the toy"
    needs_static_shapes = True
    modes = ("int8",)
    workarounds = (tanh_by_sigmoid,)

    def finish(self, model, options, observer):
        model.metadata["toy"] = b"1"


TARGET = Toy()
