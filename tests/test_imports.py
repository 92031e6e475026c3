import graphlib

import grimp


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count, and so do those for types alone."""
    graph = grimp.build_graph("plait", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # It names any cycle.
    assert order.index("plait.numpy.arrays") < order.index("plait.numpy.methods")
