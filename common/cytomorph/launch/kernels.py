"""Numba's cache: a place for it in a read-only container, and warm-ups that fill it ahead of a job.

`python -m cytomorph.launch.kernels NAME...` runs warm-ups. Each calls kernels on a tiny input with a job's types.
"""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

# Names a folder of kernels that were compiled when the container image was built.
PREBUILT = "CYTOMORPH_KERNELS"


def prepare_kernel_cache() -> None:
    """Call before Numba is imported. It needs a writable folder even to read its cache."""
    prebuilt = os.environ.get(PREBUILT)
    if not prebuilt and ("NUMBA_CACHE_DIR" in os.environ or os.access(Path(__file__).parent, os.W_OK)):
        return
    folder = tempfile.mkdtemp(prefix="cytomorph-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if prebuilt:
        for source in Path(prebuilt).glob("*/*"):
            target = Path(folder, source.relative_to(prebuilt))
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, target)
    os.environ["NUMBA_CACHE_DIR"] = folder
    if os.environ.get("NUMBA_CPU_NAME") == "x86-64-v3" and not _has_avx2():
        # The prebuilt kernels would crash this processor, so it compiles its own.
        os.environ["NUMBA_CPU_NAME"] = "generic"


def _has_avx2() -> bool:
    from llvmlite import binding  # type: ignore[import-untyped]

    return bool(binding.get_host_cpu_features().get("avx2"))


def _voting() -> None:
    import numpy as np

    from cytomorph.forest.walking import SPLIT
    from cytomorph.landmarks.cascade import patch
    from cytomorph.landmarks.cascade.voting import vote_on_patches

    channels, features = np.zeros((1, 1, *patch.SHAPE), np.uint8), patch.features_for(np.zeros((1, 2, 3), int))
    roots, votes = np.full((1, 1), -1, np.int32), np.zeros((1, 3), np.int8)
    vote_on_patches(channels, np.zeros(0, SPLIT), roots, votes, features, patch.voter_grid(3))


def _solving(*, is_nudged: bool = False) -> None:
    import numpy as np

    from cytomorph.surfaces.graph import SurfaceGraph
    from cytomorph.surfaces.search import SurfaceSearch

    graph = SurfaceGraph(3)
    graph.add_surface(2, np.array([[0, 1]]), 1)
    search = SurfaceSearch(graph, [np.array([[0, 5, 9], [9, 5, 0]])])
    search.solve()
    if is_nudged:
        search.set_costs(0, np.array([0]), np.array([[9, 5, 0]]))


def _filling() -> None:
    import numpy as np

    from cytomorph.surfaces.filling import fill_mesh
    from cytomorph.surfaces.mesh import Mesh

    fill_mesh(Mesh(np.eye(3), np.array([[0, 1, 2]])), (2, 2, 2), np.eye(4))


WARM_UPS = {"voting": _voting, "solving": _solving, "filling": _filling, "nudging": lambda: _solving(is_nudged=True)}

if __name__ == "__main__":
    from cytomorph.compiled import COMPILED_AHEAD

    # A helper starts none of its own.
    COMPILED_AHEAD.clear()
    for name in sys.argv[1:]:
        WARM_UPS[name]()
        print(name, flush=True)
