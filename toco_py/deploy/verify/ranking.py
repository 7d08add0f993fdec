"""Judges a quantized detector by the scores and boxes that it ranks, as the least error can change their order."""

from toco_py.deploy.verify.random_inputs import Call
from toco_py.deploy.verify.results import OutputCheck
from toco_py.model import Array, Graph, Signature, costs
from toco_py.model.graph import dependencies
from toco_py.runtimes.differences import Difference, Tolerance
from toco_py.runtimes.evaluation import Evaluator
from toco_py.runtimes.runner import Runtime, run_watching, watching
from toco_py.transforms.quantize import ends


def judged_before_ranking(
    checks: list[OutputCheck], ours: Signature, source: Graph, calls: list[Call], runtime: Runtime, tolerance: Tolerance
) -> list[OutputCheck]:
    """Where ranked outputs differ, the tensors that go into the ranking stand in for them. `source` is in builtins."""
    after = set(ends.postprocessing(ours.graph))
    names = {name for name, x in zip(ours.outputs, ours.graph.outputs, strict=True) if x.producer in after}
    ranked = [each for each in checks if each.signature == ours.key and each.name in names]
    if all(each.passed for each in ranked) or not (shared := _last_shared_arrays(ours.graph, source)):
        return checks
    part, evaluator = _part_computing(source, list(shared.values())), Evaluator()
    runner = watching(ours.graph, shared, runtime)
    differences = {name: Difference(tolerance) for name in shared}
    for signature, inputs in calls:
        if signature is ours:
            got = run_watching(runner, ours, inputs)
            for name, wanted in zip(shared, evaluator.run(part, inputs), strict=True):
                differences[name].add(got[name], wanted)
    return [each for each in checks if each not in ranked] + [
        OutputCheck(ours.key, name, each.error, each.largest, each.passed, f"{each}, before ranking")
        for name, each in differences.items()
    ]


def _last_shared_arrays(ours: Graph, source: Graph) -> dict[str, Array]:
    """The source's, by name: the last before the ranking that both have. None if a layer's result escapes them."""
    theirs = {x.name: x for op in source for x in op.outputs if not x.is_anonymous}
    arrays = [x for x in ends.judged_arrays(ours) if x not in ours.outputs]
    seen, shared = set(arrays), {}
    for x in arrays:  # which grows
        if x.name in theirs and x.producer:
            shared[x.name] = theirs[x.name]
        elif x.producer and costs.multiply_adds(x.producer):
            return {}
        elif x.producer:
            arrays += [operand for operand in dict.fromkeys(x.producer.inputs) if operand not in seen]
            seen.update(x.producer.inputs)
    return shared


def _part_computing(graph: Graph, arrays: list[Array]) -> Graph:
    """NumPy cannot run the suppression, so that is left out."""
    part = Graph()
    copies = {x: part.add_input(*x.type) for x in graph.inputs}
    part.copy_operators(dependencies(x.producer for x in arrays if x.producer), copies)
    part.outputs = [copies[x] for x in arrays]
    return part
