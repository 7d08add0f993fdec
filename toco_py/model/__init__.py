"""The model: graphs of an operator list plus a named array table."""

from toco_py.model.array import Array, Quantization, Type
from toco_py.model.dims import Dim, Shape, Sym
from toco_py.model.graph import Graph
from toco_py.model.model import Model, Signature
from toco_py.model.operator import Kind, Operator

__all__ = ["Array", "Dim", "Graph", "Kind", "Model", "Operator", "Quantization", "Shape", "Signature", "Sym", "Type"]
