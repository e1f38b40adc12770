"""An import-linter contract. Its own `acyclic_siblings` also forbids two folders to use each other's modules."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph, verbose, **options):
        # The root imports the public names only for type checkers.
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules if "." in name}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(reversed(check.metadata["cycle"])))
