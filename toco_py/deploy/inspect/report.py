"""The type of what `inspect` returns. It holds only what JSON can."""

from __future__ import annotations

from typing import TypedDict


class _TypedTensor(TypedDict):
    name: str
    dtype: str | None  # None if the conversion stopped before it
    shape: list[int | None] | None


class TensorReport(_TypedTensor, total=False):
    scale: float
    zero_point: int


class SignatureReport(TypedDict):
    inputs: list[TensorReport]
    outputs: list[TensorReport]


class RefusalReport(TypedDict):
    node: str | None
    op: str | None
    reason: str


class WeightsReport(TypedDict):
    layer: str
    dtype: str
    shape: list[int]
    bytes: int


class QuantizationReport(TypedDict):
    mode: str
    parameters: dict[str, int]  # by dtype
    operators: dict[str, int]


class PartitionReport(TypedDict):
    partitions: int
    delegated: int
    left: dict[str, int]


class GpuReport(TypedDict):
    loads: bool
    delegated: int
    left: int
    reasons: list[str]  # in the accelerator's words


class LatencyReport(TypedDict):
    median_ms: float
    least_ms: float
    runs: int
    input_shapes: list[list[int]]


class DescribedTensorReport(TypedDict, total=False):
    tensor: str  # its name in the signature
    name: str  # in the metadata
    content: str
    mean: list[float]
    std: list[float]
    labels: list[str]


class MetadataReport(TypedDict, total=False):
    name: str
    description: str
    version: str
    author: str
    license: str
    inputs: list[DescribedTensorReport]
    outputs: list[DescribedTensorReport]


class Report(TypedDict, total=False):
    """Which keys are there depends on the format, on whether the model converts, and on what was asked for."""

    format: str
    signatures: dict[str, SignatureReport]
    parameters: int
    parameter_bytes: int
    largest_weights: list[WeightsReport]
    # Of a source
    source_operators: dict[str, int]
    likely_inputs: list[str]
    likely_outputs: list[str]
    converts: bool
    refusals: list[RefusalReport]
    # Of a .tflite file, or of a source that converts
    operators: dict[str, int]
    custom_operators: list[str]
    multiply_adds: int
    peak_activation_bytes: int
    has_loops: bool
    quantization: QuantizationReport
    least_runtime_version: str
    # Of a .tflite file
    file_bytes: int
    metadata: list[str]
    appended_files: list[str]
    app_metadata: MetadataReport
    tensor_errors: dict[str, float]
    xnnpack: PartitionReport
    gpu: GpuReport
    latency: LatencyReport
