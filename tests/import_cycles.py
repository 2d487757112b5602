"""A contract for import-linter: no module imports itself by way of others, not even for its annotations."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph, verbose):
        imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
        cycles = []
        while cycle := _find_cycle(imports):
            cycles.append(cycle)
            imports[cycle[0]].remove(cycle[1])
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check):
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join(cycle))


def _find_cycle(imports):
    """Modules of which each imports the next, or None."""
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None
