"""LiteRT with its default delegate, XNNPACK. Its files also suit the GPU accelerator, at next to no cost."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py.model import Graph, Model, Operator
from toco_py.transforms import driver
from toco_py.transforms.driver import Transformation
from toco_py.transforms.legalize.phase import tidy_up
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.target import Target
from toco_py.transforms.targets.litert import forms, gpu_channels, gpu_kernels, gpu_merges, gpu_operands, workarounds

_GPU_WORKAROUNDS = (*gpu_kernels.RULES, *gpu_operands.RULES)
_LAST_GPU_WORKAROUNDS = (*gpu_merges.RULES, *gpu_kernels.LAST_RULES, *gpu_operands.LAST_RULES)


class LiteRT(Target):
    name = "LiteRT"
    has_releases = True
    preferred_forms: Sequence[Transformation] = forms.RULES
    workarounds: Sequence[Transformation] = (*workarounds.RULES, *_GPU_WORKAROUNDS)

    def check_options(self, options: Options) -> None:
        super().check_options(options)
        if options.runtime_version is not None:
            from toco_py.transforms.targets.litert.releases import chosen_release

            chosen_release(options.runtime_version)

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        from toco_py.transforms.targets.litert.windows import fill_lists_through_windows

        return fill_lists_through_windows(graph, op)

    def finish(self, model: Model, options: Options, observer: Observer) -> None:
        has_changed = False
        for graph in model.graphs:
            has_changed |= gpu_channels.clear_padded_channels(graph, is_cautious=False)
            has_changed |= driver.run(graph, _LAST_GPU_WORKAROUNDS, observer.log)
            has_changed |= gpu_merges.keep_outputs_apart(graph)
        for graph in model.entry_graphs:
            has_changed |= gpu_merges.copy_inputs_that_are_outputs(graph)
        if has_changed:
            tidy_up(model)
        if options.runtime_version is not None:
            from toco_py.transforms.targets.litert.releases import fit_release

            fit_release(model, options, _GPU_WORKAROUNDS, observer.log)


TARGET = LiteRT()
