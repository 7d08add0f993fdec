"""LiteRT with its default delegate, XNNPACK. Its files are also right on the GPU accelerator."""

from __future__ import annotations

from toco_py.model import Graph, Operator
from toco_py.transforms.target import Target
from toco_py.transforms.targets.litert import forms, gpu_workarounds, workarounds


class _LiteRT(Target):
    name = "LiteRT"
    preferred_forms = forms.RULES
    workarounds = (*workarounds.RULES, *gpu_workarounds.RULES)

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        from toco_py.transforms.targets.litert.windows import fill_lists_through_windows

        return fill_lists_through_windows(graph, op)


TARGET = _LiteRT()
