"""How a .tflite file runs in LiteRT on this machine."""

import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

from toco_py.deploy.inspect.report import GpuReport, PartitionReport, Report
from toco_py.deploy.verify.random_inputs import attempts
from toco_py.errors import ConversionError
from toco_py.importers.request import Request
from toco_py.importers.tflite.source import read_tflite
from toco_py.model import Model
from toco_py.runtimes import gpu
from toco_py.runtimes.litert import Session
from toco_py.runtimes.shipped import ShippedFile

_SECONDS = 1.0
_FEWEST_RUNS, _MOST_RUNS = 3, 1000


def measure(path: Path, request: Request, partitions: bool, latency: bool) -> Report:
    model = read_tflite(path)
    signature = next((each for each in model.signatures if each.key in request.signatures), model.signatures[0])
    shapes = {name: sizes for name, sizes in request.inputs.items() if sizes is not None}
    failures = []
    for _, (call,) in attempts(Model([signature]), 1, 0, shapes):
        file = ShippedFile(path, model)
        try:
            file.run(*call)
            break
        except ConversionError as error:
            failures.append(error)
    else:
        raise failures[0]
    assert isinstance(file.session, Session)
    report: Report = {"xnnpack": _partitions(file.session.interpreter)} if partitions else {}
    if partitions and gpu.has_driver():
        report["gpu"] = _gpu_partition(path)
    if latency:
        is_first = signature.graph is model.signatures[0].graph
        invoke = file.session.interpreter.invoke if is_first else lambda: file.run(*call)
        seconds: list[float] = []
        while len(seconds) < _FEWEST_RUNS or (sum(seconds) < _SECONDS and len(seconds) < _MOST_RUNS):
            start = time.perf_counter()
            invoke()
            seconds.append(time.perf_counter() - start)
        report["latency"] = {
            "median_ms": statistics.median(seconds) * 1e3,
            "least_ms": min(seconds) * 1e3,
            "runs": len(seconds),
            "input_shapes": [list(value.shape) for value in call[1]],
        }
    return report


def _gpu_partition(path: Path) -> GpuReport:
    try:
        operators, delegated, refusals = gpu.GpuSession(path.read_bytes()).delegation
    except gpu.GpuError as error:
        return {"loads": False, "delegated": 0, "left": 0, "reasons": [error.reason]}
    return {"loads": True, "delegated": delegated, "left": operators - delegated, "reasons": refusals}


def _partitions(interpreter: Any) -> PartitionReport:
    """The runtime lists the first subgraph's operators, then one DELEGATE for each partition, by its boundary."""
    nodes = interpreter._get_ops_details()
    delegates = [node for node in nodes if node["op_name"] == "DELEGATE"]
    operators = [node for node in nodes if node["op_name"] != "DELEGATE"]
    producers = {tensor: node for node in operators for tensor in node["outputs"].tolist()}
    taken = set()
    for delegate in delegates:
        boundary, pending = set(delegate["inputs"].tolist()), delegate["outputs"].tolist()
        while pending:
            node = producers.get(tensor := pending.pop())
            if tensor not in boundary and node is not None and node["index"] not in taken:
                taken.add(node["index"])
                pending += node["inputs"].tolist()
    left = Counter(node["op_name"] for node in operators if node["index"] not in taken)
    return {"partitions": len(delegates), "delegated": len(taken), "left": dict(left.most_common())}
