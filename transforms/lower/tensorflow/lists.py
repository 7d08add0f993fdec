"""TensorList and TensorArray ops. A TensorArray's flow value is its list; its handle means nothing."""

from toco_py import ops
from toco_py.model import Array, Shape, dims
from toco_py.schema.dtypes import BOOL, INT32, INT64, DType
from toco_py.transforms.compose.lists import TensorList
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def _declared(shape: Shape | None) -> tuple[int | None, ...] | None:
    return None if shape is None else tuple(dim if isinstance(dim, int) and dim >= 0 else None for dim in shape)


def _spelt_shape(element_shape: Array) -> Shape | None:
    """A scalar -1 stands for any rank."""
    return element_shape.as_shape() if element_shape.known_shape else None


def _shaped(g: Lowering, items: TensorList, element_shape: Array) -> TensorList:
    """With rows, if it had none and the operand spells a whole shape."""
    shape = _spelt_shape(element_shape)
    if items.rows or shape is None or not all(map(dims.is_size, shape)):
        return items
    return items.allocated(g, g.elements(element_shape))._replace(is_uniform=True)


def _new(g: Lowering, dtype: DType, element_shape: Array, length: Array) -> TensorList:
    return _shaped(g, TensorList(dtype, _declared(_spelt_shape(element_shape)), None, length), element_shape)


@lowers("TensorListReserve")
def reserve(g: Lowering, element_shape: Array, length: Array, *, element_dtype: DType) -> Array:
    return _new(g, element_dtype, element_shape, length).as_array(g)


@lowers("EmptyTensorList")
def empty(g: Lowering, element_shape: Array, most: Array, *, element_dtype: DType) -> Array:
    return _new(g, element_dtype, element_shape, g.array(0)).as_array(g)


@lowers("TensorListFromTensor")
def from_tensor(g: Lowering, rows: Array, element_shape: Array) -> Array:
    return TensorList(rows.dtype, _declared(_spelt_shape(element_shape)), rows, None).as_array(g)


@lowers("TensorListLength")
def length(g: Lowering, items: Array) -> Array:
    return TensorList.of(items).length(g)


@lowers("TensorListElementShape")
def element_shape_of(g: Lowering, items: Array, *, shape_type: DType) -> Array:
    found = TensorList.of(items)
    if found.is_uniform and found.rows:
        return g.cast(g.vector(g.sizes(found.rows)[1:]), shape_type)
    return g.constant(
        -1 if found.declared is None else [-1 if size is None else size for size in found.declared], shape_type
    )


@lowers("TensorListGetItem")
def get_item(g: Lowering, items: Array, index: Array, element_shape: Array) -> Array:
    return _shaped(g, TensorList.of(items), element_shape).element(g, index)


@lowers("TensorListStack")
def stack(g: Lowering, items: Array, element_shape: Array) -> Array:
    return _shaped(g, TensorList.of(items), element_shape).gathered(g)


@lowers("TensorListGather")
def gather(g: Lowering, items: Array, indices: Array, element_shape: Array) -> Array:
    return _shaped(g, TensorList.of(items), element_shape).gathered(g, indices)


@lowers("TensorListConcat", "TensorListConcatV2")
def concat(g: Lowering, items: Array, element_shape: Array | None = None, leading: Array | None = None) -> list[Array]:
    found = TensorList.of(items)
    joined, lengths = (_shaped(g, found, element_shape) if element_shape else found).concatenated(g)
    return [joined, g.cast(lengths, INT64)]


@lowers("TensorListSetItem")
def set_item(g: Lowering, items: Array, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool) -> Array:
    return TensorList.of(items).with_element(g, index, item, resize_if_index_out_of_bounds).as_array(g)


@lowers("TensorListPushBack")
def push_back(g: Lowering, items: Array, item: Array) -> Array:
    found = TensorList.of(items)
    return found.with_element(g, found.length(g), item, grows=True).as_array(g)


@lowers("TensorListPopBack")
def pop_back(g: Lowering, items: Array, element_shape: Array) -> list[Array]:
    found = _shaped(g, TensorList.of(items), element_shape)
    last = g.sub(found.length(g), 1)
    return [found.truncated(g, last).as_array(g), found.element(g, last)]


@lowers("TensorListResize")
def resize(g: Lowering, items: Array, size: Array) -> Array:
    return TensorList.of(items).reaching(g, size).truncated(g, size).as_array(g)


@lowers("TensorListScatter", "TensorListScatterV2")
def scatter(g: Lowering, rows: Array, indices: Array, element_shape: Array, size: Array | None = None) -> Array:
    items = _new(g, rows.dtype, element_shape, g.maximum(size, 0) if size else g.array(0))
    return items.with_elements(g, indices, rows, grows=True).as_array(g)


@lowers("TensorListScatterIntoExistingList")
def scatter_into(g: Lowering, items: Array, rows: Array, indices: Array) -> Array:
    return TensorList.of(items).with_elements(g, indices, rows, grows=True).as_array(g)


def _pieces(g: Lowering, like: TensorList, x: Array, lengths: Array) -> Array:
    """`x` cut along its first axis into a list of pieces of these lengths."""
    lengths, (total, *rest) = g.cast(lengths, INT32), g.sizes(x)
    count = g.dim(lengths, 0)
    if (each := lengths.scalar()) is not None:
        return like._replace(rows=g.reshape(x, [count, int(each), *rest]), used=None, shapes=None).as_array(g)
    starts = g.add(ops.Cumsum(exclusive=True), lengths, 0)
    positions = g.plus(g.expand(starts, 1), g.range(g.maximum(g.reduce(ops.ReduceMax, lengths, [0]), 0)))
    rows = g.gather(x, g.minimum(positions, g.sub(total, 1)))
    shapes = g.concat([g.expand(lengths, 1), g.broadcast_to(g.vector(rest), [count, len(rest)])], 1)
    return like._replace(rows=rows, used=None, shapes=shapes).as_array(g)


@lowers("TensorListSplit")
def split(g: Lowering, x: Array, element_shape: Array, lengths: Array) -> Array:
    return _pieces(g, TensorList(x.dtype, _declared(_spelt_shape(element_shape)), None, None), x, lengths)


@lowers("TensorArrayV3")
def tensor_array(
    g: Lowering, size: Array, *, dtype: DType, element_shape: Shape | None, dynamic_size: bool
) -> list[Array]:
    items = TensorList(dtype, _declared(element_shape), None, size, grows=dynamic_size)
    if element_shape is not None and (sizes := dims.static(element_shape)) is not None:
        items = items.allocated(g, sizes)
    return [g.constant(True, BOOL), items.as_array(g)]


@lowers("TensorArrayWriteV3", "TensorArrayScatterV3")
def array_write(g: Lowering, handle: Array, where: Array, value: Array, flow: Array) -> Array:
    items = TensorList.of(flow)
    write = items.with_element if g.op == "TensorArrayWriteV3" else items.with_elements
    return write(g, where, value, items.grows).as_array(g)


@lowers("TensorArraySplitV3")
def array_split(g: Lowering, handle: Array, x: Array, lengths: Array, flow: Array) -> Array:
    return _pieces(g, TensorList.of(flow), x, lengths)


@lowers("TensorArrayReadV3")
def array_read(g: Lowering, handle: Array, index: Array, flow: Array) -> Array:
    return TensorList.of(flow).element(g, index)


@lowers("TensorArrayGatherV3")
def array_gather(g: Lowering, handle: Array, indices: Array, flow: Array) -> Array:
    return TensorList.of(flow).gathered(g, indices)


@lowers("TensorArrayConcatV3")
def array_concat(g: Lowering, handle: Array, flow: Array) -> list[Array]:
    return concat(g, flow)


@lowers("TensorArraySizeV3")
def array_size(g: Lowering, handle: Array, flow: Array) -> Array:
    return length(g, flow)


@lowers("TensorArrayCloseV3")
def array_close(g: Lowering, handle: Array) -> None:
    return None
