"""Opens a SavedModel, a GraphDef or a checkpoint, by any of the paths that people name them with."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from toco_py.errors import ConversionError, damaged, listing
from toco_py.importers.embedded import LEAST_FILE_BYTES, Locator
from toco_py.importers.files import CHECKPOINT_SUFFIX, first_bytes, refuse_tags
from toco_py.importers.source import Source
from toco_py.importers.tensorflow.checkpoint import refuse_single_file
from toco_py.importers.tensorflow.resources import is_hub_module
from toco_py.importers.tensorflow.scope import Scope
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.input_files import watch
from toco_py.model import weights
from toco_py.schema.protos import Message, message

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_SIDE_FILES = ("fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")
_TEXT_START = rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*[a-z_]+\s*[:{<][\t\r\n -~]"
_CONTROL_BYTE = rb"[\x00-\x08\x0e-\x1f]"  # every binary node has one, before its op


def open_source(path: Path, tags: Collection[str] | None) -> Source:
    path = _model_file(path)
    return _open_protobuf(path, first_bytes(path), tags)


def _open_protobuf(path: Path, start: bytes, tags: Collection[str] | None) -> Source:
    is_text = not re.search(_CONTROL_BYTE, start) and bool(re.match(_TEXT_START, start))
    binary = None if is_text else weights.map_file(path)
    if path.suffix.lower() == ".meta":
        checkpoint = _checkpoint_beside(path)
        _watch_values(path, checkpoint)
        meta = _parse(path, "MetaGraphDef", binary)
        return TensorFlowSource(path, meta.graph_def, meta, checkpoint)
    is_module = path.name in _SAVED_MODEL_FILES and is_hub_module(path.parent)  # it states no version
    if is_module or re.match(
        rb"\x08\x01\x12|\s*saved_model_schema_version|\s*meta_graphs", start.removeprefix(b"\xef\xbb\xbf")
    ):
        checkpoint = path.parent / "variables" / "variables"
        _watch_values(path, checkpoint)
        meta = _choose_graph(path, _parse(path, "SavedModel", binary).meta_graphs, tags)
        return TensorFlowSource(path, meta.graph_def, meta, checkpoint)
    refuse_single_file(path)
    graph_def = _parse(path, "GraphDef", binary)
    refuse_tags(path, tags)
    if not graph_def.node:
        raise damaged(path, "it holds no TensorFlow nodes")
    source = TensorFlowSource(path, graph_def)
    if binary is not None:
        _map_constants(source.scope, binary)
    return source


def _map_constants(scope: Scope, contents: np.ndarray) -> None:
    """The parser holds one copy of a frozen graph's weights. Reading them from it would make another."""
    if contents.size < LEAST_FILE_BYTES:
        return
    locator = Locator(contents)
    for name, node in scope.nodes.items():
        if scope.ops[name] == "Const" and "value" in node.attr:
            raw = node.attr["value"].tensor.tensor_content
            if (start := locator.offset_of(raw)) is not None:
                scope.mapped_contents[name] = contents[start : start + len(raw)].data


def _watch_values(graph: Path, checkpoint: Path) -> None:
    """These are read late, and must still be the ones that were saved with the graph. The index covers its shards."""
    for path in (checkpoint.with_name(checkpoint.name + ".index"), *graph.parent.glob("assets/*")):
        watch(path)


def _model_file(path: Path) -> Path:
    """The file that holds the graph, for a path that may name its folder or its checkpoint."""
    if path.is_dir():
        entries = sorted(path.iterdir(), reverse=True)
        for name in _SAVED_MODEL_FILES:
            for found in entries:
                if found.name.lower() == name and found.is_file():
                    return found
        nested = [found for name in _SAVED_MODEL_FILES for found in path.glob(f"*/{name}")]
        others = sorted([*path.glob("*.meta"), *path.glob("*.pb"), *(found.parent for found in nested)])
        if len(others) == 1:
            return _model_file(others[0])
        hint = f"Name one of {listing(map(str, others))}" if others else "Name a SavedModel folder or a graph file"
        raise ConversionError(f"{path} has no saved_model.pb. {hint}")
    if path.name in _SIDE_FILES:
        raise ConversionError(f"{path} only describes a SavedModel. Name its folder, with saved_model.pb in it")
    prefix = re.sub(f"{CHECKPOINT_SUFFIX}$", "", path.name)
    if prefix != path.name or not path.exists():
        if path.with_name(prefix + ".meta").is_file():
            return path.with_name(prefix + ".meta")
        if path.with_name(prefix + ".index").is_file():
            raise ConversionError(f"{path} is a checkpoint, which has no graph. Name the SavedModel or the .meta file")
        is_url = re.match(r"\w{2,}:/", path.as_posix())
        raise ConversionError(f"{path} does not exist. {'Download the model first' if is_url else 'Check the path'}")
    return path


def _checkpoint_beside(meta: Path) -> Path:
    """Training often writes the graph once and the weights at many steps; then the newest step counts."""
    prefix, state = meta.with_suffix(""), meta.with_name("checkpoint")
    if not prefix.with_name(prefix.name + ".index").is_file() and state.is_file():
        newest = re.search(
            r'^model_checkpoint_path: "(?:.*[/\\])?(.+)"', state.read_text(errors="replace"), re.MULTILINE
        )
        if newest and newest[1].startswith(prefix.name):
            return meta.with_name(newest[1])
    return prefix


def _choose_graph(path: Path, metas: Message, tags: Collection[str] | None) -> Message:
    wanted = set(tags or ([] if is_hub_module(path.parent) else ["serve"]))
    for meta in metas:
        if set(meta.meta_info_def.tags) == wanted or (len(metas) == 1 and not tags):
            return meta
    choices = listing(",".join(meta.meta_info_def.tags) for meta in metas)
    raise ConversionError(
        f"{path} has no graph tagged {','.join(sorted(wanted))!r}. With --tags choose among {choices}"
    )


def _parse(path: Path, message_name: str, binary: np.ndarray | None) -> Message:
    """`binary` is the file's contents, unless it is text."""
    parsed = message(message_name)()
    if binary is None:
        from toco_py.importers.tensorflow.text_format import parse_text

        return parse_text(path, parsed)
    try:
        parsed.ParseFromString(binary.data)
    except DecodeError:
        raise damaged(path, f"it is cut short, or is not a {message_name}") from None
    weights.release(binary)
    return parsed
