"""LiteRT with its default delegate, XNNPACK. Its files also suit the GPU accelerator, at next to no cost."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py.model import Graph, Model, Operator
from toco_py.transforms import driver
from toco_py.transforms.driver import Transformation
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.target import Target
from toco_py.transforms.targets.litert import forms, gpu_workarounds, workarounds
from toco_py.transforms.targets.litert.last_rewrites import tidy_up


class LiteRT(Target):
    name = "LiteRT"
    has_releases = True
    preferred_forms: Sequence[Transformation] = forms.RULES
    workarounds: Sequence[Transformation] = (*workarounds.RULES, *gpu_workarounds.RULES)

    def check_options(self, options: Options) -> None:
        super().check_options(options)
        if options.runtime_version is not None:
            from toco_py.transforms.targets.litert.releases import chosen_release

            chosen_release(options.runtime_version)

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        from toco_py.transforms.targets.litert.windows import fill_lists_through_windows

        return fill_lists_through_windows(graph, op)

    def finish(self, model: Model, options: Options, observer: Observer) -> None:
        if [graph for graph in model.graphs if driver.run(graph, gpu_workarounds.LAST_RULES, observer.log)]:
            tidy_up(model)
        if options.runtime_version is not None:
            from toco_py.transforms.targets.litert.releases import fit_release

            fit_release(model, options, gpu_workarounds.RULES, observer.log)


TARGET = LiteRT()
