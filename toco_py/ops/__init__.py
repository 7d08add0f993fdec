"""TFLite's builtins, one class each, by family."""

# ruff: noqa: F403
from toco_py.ops.base import *
from toco_py.ops.binary import *
from toco_py.ops.control import *
from toco_py.ops.custom import *
from toco_py.ops.generators import *
from toco_py.ops.images import *
from toco_py.ops.indexing import *
from toco_py.ops.internal import *
from toco_py.ops.layout import *
from toco_py.ops.linear import *
from toco_py.ops.reductions import *
from toco_py.ops.slicing import *
from toco_py.ops.state import *
from toco_py.ops.unary import *
from toco_py.ops.windows import *
