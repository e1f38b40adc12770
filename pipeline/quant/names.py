"""What the user's own model calls the tensors that preparation and equalization made."""

import onnx
import onnx_ir as ir

from pipeline.ir.editing import name_of
from pipeline.ir.reading import defined_names


class UserNames:
    def __init__(self, original: onnx.ModelProto) -> None:
        self._known = set(defined_names(original.graph))

    def original(self, name: str) -> str:
        """A copy or a part of `a` is called `a/...`. Nothing for any other new tensor."""
        while name and name not in self._known:
            name = name.rpartition("/")[0]
        return name

    def of(self, value: ir.Value) -> str:
        """A tensor with no original goes by the result that it leads to."""
        current: ir.Value | None = value
        while current is not None:
            if name := self.original(name_of(current)):
                return name
            current = next((output for reader in current.consumers() for output in reader.outputs), None)
        return name_of(value)

    def of_node(self, node: ir.Node) -> str:
        return self.of(next(value for value in node.outputs if value.name))

    def is_added(self, node: ir.Node) -> bool:
        return not any(value.name in self._known for value in node.outputs)
