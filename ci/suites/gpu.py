"""Gives the suites a GPU: this host's own if it has one, and otherwise a stand-in."""

import json
import os
import subprocess
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "tests/gpu"
MPICH_DIRECTORIES = ["coll", "pt2pt", "rma"]
MPICH_SAMPLE = ["coll/allred2", "coll/op_coll", "coll/reduce"]
# These are the modules whose tests loop over the kinds of array.
MPI4PY_MODULES = "address cco_.*buf.* cco_.*vec.* io p2p_buf.* pack rma.*"
MPI4PY_SAMPLE = "cco_buf io p2p_buf_matched pack rma_nb"


def set_up(prefix: Path, folder: Path) -> None:
    """Builds what is needed in `folder`, and sets the variables that the ranks inherit."""
    folder.mkdir(parents=True, exist_ok=True)
    listed = subprocess.check_output([prefix / "bin/convoy", "info", "--gpus", "--json"])
    gpus = json.loads(listed)["gpus"]
    print(f"The GPU is {gpus[0]['name'] if gpus else 'a stand-in'}", flush=True)
    os.environ["GPU_VENDOR"] = gpus[0]["component"] if gpus else "cuda"
    if not gpus:
        subprocess.run([SOURCES / "stand-in/build", folder], check=True)
        os.environ["LD_LIBRARY_PATH"] = str(folder / "cuda")
    os.environ["GPU_LIBRARY"] = library = str(folder / "exports.so")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", SOURCES / "exports.c", "-o", library], check=True)
