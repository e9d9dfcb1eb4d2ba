import graphlib
import subprocess
import sys

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("torquefit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # The error lists the circle.


def test_a_description_is_inspected_without_jax_or_scipy():
    script = (
        "import sys, torquefit.cli.app; torquefit.inspect('kr300'); "
        "print(*{'jax', 'scipy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == []
