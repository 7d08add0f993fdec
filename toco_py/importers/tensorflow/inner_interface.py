"""Names the tensors inside a TF2 graph's functions: by their nodes, or by the Keras layers that made them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import cached_property

from toco_py.errors import ConversionError, NodeError, listing, suggestion
from toco_py.importers.tensorflow.functions import named_functions
from toco_py.importers.tensorflow.inlining import Inlined, spelt
from toco_py.importers.tensorflow.interface import PLACEHOLDER_OPS, Interface, Tensor
from toco_py.importers.tensorflow.scope import Port, Scope, port
from toco_py.model import dims
from toco_py.schema.dtypes import STRING, DType


class InnerInterface(Interface):
    def __init__(self, scope: Scope, producer: int, outputs: Collection[Port]) -> None:
        """`outputs` are those of a signature."""
        self.inlined = Inlined(scope, [name for name, _ in outputs])
        self._outputs = list(map(self.inlined.origin, outputs))
        super().__init__(self.inlined.scope, producer)

    def find(self, name: str, role: str, others: Mapping[str, Tensor] = {}) -> Tensor:
        tensor = self._find(name, role, others)
        return tensor._replace(port=self.inlined.origin(tensor.port))

    def _find(self, name: str, role: str, others: Mapping[str, Tensor]) -> Tensor:
        node, index = port(re.sub(r"#\d+$", "", name))  # an array's name gets a number if it is taken
        if name in others or port(name)[0] in self.scope.nodes:
            return super().find(name, role, others)
        copies = [node] if node in self.scope.nodes else self.inlined.copies.get(node, [])
        choices = [(copy, index) for copy in copies] or self._results_of_layer(name)
        if len(choices) == 1:
            return Tensor(name, super().find(spelt(choices[0]), role).port)
        if choices:
            raise ConversionError(f"several tensors are named {name!r}. Choose among {listing(map(spelt, choices))}")
        if holders := self._holders({node}):
            raise ConversionError(f"node {node!r} lies inside {holders[0]!r}, a loop or a branch. Cut outside it")
        scopes = [scope for each in self.inlined.order for scope in each.split("/")[:-1]]
        hint = suggestion(name, dict.fromkeys([*others, *scopes, *self.inlined.order]))
        raise ConversionError(f"the model has no {role} {name!r}. {hint}")

    def stateful_nodes(self, outputs: list[Tensor], given: list[Tensor]) -> list[str]:
        return self.inlined.stateful_nodes([each.port for each in outputs], [each.port for each in given])

    def _reads(self, name: str) -> list[Port]:
        return [each for each in map(port, self.scope.nodes[name].input) if each[1] >= 0]

    def _dtype(self, tensor: Port) -> DType | None:
        try:
            return self.scope.result_dtype(self.scope.nodes[tensor[0]], tensor[1])
        except NodeError:
            return None

    def _results_of_layer(self, layer: str) -> list[Port]:
        """The tensors that leave a layer's scope. Masks and sizes count only if no floats leave it."""
        needed = self.inlined.upstream(self._outputs)
        for scope in self._scopes_of(layer):
            inside = {name for name in needed if f"/{scope}/" in f"/{name}"}
            outside = [name for name in self.inlined.order if name in needed and name not in inside]
            reads = [each for name in outside for each in self._reads(name)]
            leaving = [each for each in dict.fromkeys([*reads, *self._outputs]) if each[0] in inside]
            floats = [each for each in leaving if (dtype := self._dtype(each)) and dtype.kind == "f"]
            if leaving:
                return floats or leaving
        return []

    def _scopes_of(self, layer: str) -> list[str]:
        """Some releases of Keras 3 export a layer's scope with `_1` added, or with `_2` where that is taken."""
        if not self._has_numbered_scopes:
            return [layer]
        return [f"{layer}_2", f"{layer}_1", layer] if layer.endswith("_1") else [f"{layer}_1", layer]

    @cached_property
    def _has_numbered_scopes(self) -> bool:
        """The names of the variables show the layers' own."""
        pairs = [
            (variable.split("/")[-2], name.split("/"))
            for name in self.inlined.order
            for variable in self.inlined.variables_of(name)
            if "/" in variable
        ]
        is_numbered = any(f"{layer}_1" in scopes for layer, scopes in pairs)
        return is_numbered and not any(layer in scopes for layer, scopes in pairs)

    def _holders(self, names: Collection[str]) -> list[str]:
        """The loops and branches that hold a node with one of these names."""
        nodes, library = self.scope.nodes, self.scope.library
        callers = [name for name in self.inlined.order if named_functions(nodes[name])]
        return [name for name in callers if any(each.name in names for each in library.with_called([nodes[name]]))]

    def cuts_after(self, refused: Collection[str]) -> list[str]:
        """For each input of strings that reaches a refused node, the numbers that it becomes, as NAME=SHAPE."""
        nodes, needed = self.scope.nodes, self.inlined.upstream(self._outputs)
        order = [name for name in self.inlined.order if name in needed]
        faulty = {*refused, *self._holders(refused), *(each for name in refused for each in self.inlined.copies[name])}
        starts = [name for name in order if nodes[name].op in PLACEHOLDER_OPS and self._dtype((name, 0)) == STRING]
        starts = starts or [name for name in order if name in faulty and nodes[name].op.startswith("Decode")]
        cuts = []
        for tensor in dict.fromkeys(self._bottleneck(start, order, faulty) for start in starts):
            if tensor:
                shape = self.declared_type(Tensor("", tensor))[1]
                sizes = [str(size) if size >= 0 else "None" for size in dims.with_wildcards(shape or ())]
                cuts.append(f"{spelt(tensor)}={'SHAPE' if shape is None else ','.join(sizes)}")
        return cuts

    def _bottleneck(self, start: str, order: list[str], faulty: Collection[str]) -> Port | None:
        """A tensor that alone carries what comes from a node: past all faults and strings, and last in their layer."""
        reached, last_reads = {start: None}, dict[Port, str]()
        for name in order:
            for each in self._reads(name):
                if each[0] in reached:
                    reached[name], last_reads[each] = None, name
        faults = [name for name in reached if name in faulty]
        if not faults:
            return None
        layer = faults[0][: faults[0].rfind("/") + 1]
        waiting = {*faults, *(reader for each, reader in last_reads.items() if self._dtype(each) == STRING)}
        found, live = None, set[Port]()
        for name in reached:
            if found and not (layer and name.startswith(layer)):
                break
            results = [(name, index) for index in range(self.scope.result_count(self.scope.nodes[name]))]
            if any(each in self._outputs for each in results):
                break
            live -= {each for each in self._reads(name) if last_reads.get(each) == name}
            live |= {each for each in results if each in last_reads}
            waiting.discard(name)
            if not waiting and len(live) == 1 and (dtype := self._dtype(min(live))) and dtype.kind in "fiub":
                found = min(live)
        return found
