"""An inspection's report, as labelled lines for people."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from toco_py.errors import listing, printable

_MOST_OPERATORS_LISTED = 40
_MOST_ERRORS_LISTED = 5
_MOST_LABELS_LISTED = 12


def byte_size(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} bytes"


def _counts(counts: Mapping[str, int]) -> str:
    listed = [f"{count:,} {printable(name)}" for name, count in counts.items()]
    if len(listed) > _MOST_OPERATORS_LISTED:
        listed[_MOST_OPERATORS_LISTED:] = ["..."]
    return ", ".join(listed)


def _total(counts: Mapping[str, int]) -> str:
    return f"{sum(counts.values()):,} ({_counts(counts)})" if counts else "0"


def _tensor(tensor: Mapping[str, Any]) -> str:
    if tensor["dtype"] is None:
        return ""
    shape = (
        "..." if tensor["shape"] is None else ",".join("?" if size is None else str(size) for size in tensor["shape"])
    )
    scale = f" (scale {tensor['scale']:.6g}, zero point {tensor['zero_point']})" if "scale" in tensor else ""
    return f"{tensor['dtype']}[{shape}]{scale}"


def rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Pairs of a label and a value. An empty label continues the one before."""
    if "format" in report:
        yield "format", report["format"] + (f", {byte_size(report['file_bytes'])}" if "file_bytes" in report else "")
    yield from _interface(report)
    if "source_operators" in report:
        yield "source ops", _total(report["source_operators"])
    if "converts" in report:
        yield "converts", "yes" if report["converts"] else "no"
        yield from (("", line) for line in _refusals(report["refusals"]))
    if "operators" in report:
        yield "operators", _total(report["operators"])
    if report.get("custom_operators"):
        yield "custom ops", listing(report["custom_operators"])
    yield from _costs(report)
    for key in ("metadata", "appended_files"):
        if report.get(key):
            yield key.replace("_", " "), listing(report[key])
    yield from _app_metadata(report.get("app_metadata", {}))
    errors = report.get("tensor_errors", {})
    highs = accumulate(errors.values(), max, initial=0.0)  # of the tensors before each
    rises = [
        (error - high, name, error) for (name, error), high in zip(errors.items(), highs, strict=False) if error > high
    ]
    for index, (rise, name, error) in enumerate(sorted(rises, reverse=True)[:_MOST_ERRORS_LISTED]):
        yield "" if index else "error rises at", f"{rise:+.2g} to {error:.2g}  {printable(name)}"
    if xnnpack := report.get("xnnpack"):
        left = _total(xnnpack["left"]) if xnnpack["left"] else "none"
        yield "XNNPACK", f"partitions: {xnnpack['partitions']}; operators taken: {xnnpack['delegated']:,}; left: {left}"
    if gpu := report.get("gpu"):
        taken = f"operators taken: {gpu['delegated']:,}; left: {gpu['left']:,}"
        yield "GPU", taken if gpu["loads"] else "the file does not load"
        yield from (("", reason) for reason in gpu["reasons"])
    if latency := report.get("latency"):
        times = f"median {latency['median_ms']:.3g} ms, least {latency['least_ms']:.3g} ms"
        yield "latency", f"{times} ({latency['runs']} runs, one thread, inputs {latency['input_shapes']})"


def _interface(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for side in ("inputs", "outputs"):
        if f"likely_{side}" in report:
            yield f"likely {side}", listing(report[f"likely_{side}"], 20)
    keys_by_interface: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for key, signature in report.get("signatures", {}).items():
        interface = tuple(
            (f"  {side[:-1]}", f"{printable(tensor['name'])} {_tensor(tensor)}".rstrip())
            for side, tensors in signature.items()
            for tensor in tensors
        )
        keys_by_interface.setdefault(interface, []).append(key)
    for interface, keys in keys_by_interface.items():
        yield "signature", listing(filter(None, keys))
        yield from interface


def _app_metadata(metadata: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for field in ("name", "description", "version", "author", "license"):
        if field in metadata:
            yield f"  {field}", printable(metadata[field])
    for side in ("inputs", "outputs"):
        for tensor in metadata.get(side, []):
            facts = [printable(tensor[key]) for key in ("name", "content") if key in tensor]
            facts += [f"{key} {','.join(f'{x:g}' for x in tensor[key])}" for key in ("mean", "std") if key in tensor]
            yield f"  {side[:-1]}", f"{printable(tensor['tensor'])}: {', '.join(facts) or 'not described'}"
            if "labels" in tensor:
                yield "  labels", f"{len(tensor['labels']):,}: {listing(tensor['labels'], _MOST_LABELS_LISTED)}"


def _refusals(refusals: list[Mapping[str, Any]]) -> Iterator[str]:
    nodes_by_cause: dict[tuple[str | None, str], list[str]] = {}
    for each in refusals:
        nodes_by_cause.setdefault((each["op"], each["reason"]), []).append(each["node"])
    for (op, reason), nodes in nodes_by_cause.items():
        yield reason if op is None else f"{printable(op)} ({listing(nodes, 3)}): {reason}"


def _costs(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "parameters" in report:
        partly = "" if report.get("converts", True) else "at least "
        yield "parameters", f"{partly}{report['parameters']:,} in {byte_size(report['parameter_bytes'])}"
        for index, weights in enumerate(report["largest_weights"]):
            text = f"{byte_size(weights['bytes'])}  {_tensor(weights)}  {printable(weights['layer'])}"
            yield "" if index else "largest weights", text
    if "multiply_adds" not in report:
        return
    inputs = next(iter(report["signatures"].values()))["inputs"]
    caveats = []
    if any(x["shape"] is None or None in x["shape"] for x in inputs):
        caveats.append("unknown sizes count as 1")
    if report["has_loops"]:
        caveats.append("loop bodies count once")
    yield "multiply-adds", f"{report['multiply_adds']:,}" + (f" ({'; '.join(caveats)})" if caveats else "")
    yield "peak activations", byte_size(report["peak_activation_bytes"])
    mode, parameters, operators = report["quantization"].values()
    shares = f" (parameters: {_counts(parameters)}; operators: {_counts(operators)})"
    yield "quantization", mode if mode == "none" else mode + shares
    yield "least runtime", f"TensorFlow Lite {report['least_runtime_version']}"
