"""The Fortran directories of MPICH's suite, in a tree for each compiler and set of modules."""

import hashlib
from pathlib import Path

from .build import CONFIGURE, LINKER, Tree

DIRECTORIES = ["f77", "f90", "f08"]
INTERFACES = ["mpif.h", "convoy_modules.F90"]


class FortranTree(Tree):
    """The configured suite for the wrappers of an installation, or for those of a toolchain.

    A toolchain is a directory with another `mpicc` and `mpifort` in `bin`, as `ci/toolchains` makes.
    """

    def __init__(self, prefix: Path, toolchain: Path | None) -> None:
        super().__init__(prefix)
        tools = (toolchain or prefix) / "bin"
        self.mpicc, self.mpifort = tools / "mpicc", tools / "mpifort"
        self.interfaces = [prefix / "include" / name for name in INTERFACES]
        inputs = [*self.interfaces, self.mpifort if toolchain else prefix / "include/convoy_modules.compiler"]
        recipe = b"".join(file.read_bytes() for file in inputs if file.exists())
        self.root = self.root.with_name(f"{self.root.name}-{hashlib.sha256(recipe).hexdigest()[:12]}")

    def steps(self) -> dict[str, list[str]]:
        if not all(file.exists() for file in self.interfaces):
            raise SystemExit("the Fortran tests need a Convoy that was built without FORTRAN=no")
        options = [option for option in CONFIGURE if option != "--disable-fortran"]
        options += ["--enable-fortran=all", "FFLAGS=-O0 -w", "FCFLAGS=-O0 -w"]
        tools = [f"{name}={self.mpifort}" for name in ("F77", "FC", "MPIF77", "MPIFC")]
        libraries = [f"libmtest_{name}.la" for name in (*DIRECTORIES, "single")]
        # Outside MPICH's own build, configure leaves this library empty.
        libraries.append("am_libmtest_f08_la_OBJECTS=mtest_f08.lo")
        return {
            "configure": ["./configure", *options, *self.tools(), *tools],
            "dtpools": self.make("dtpools"),
            "util": [*self.make("util"), *libraries],
        }

    def make(self, directory: str) -> list[str]:
        command = [*super().make(directory), f"F77={self.mpifort}", f"FC={self.mpifort}"]
        link = f"{LINKER} {self.mpifort} $(LDFLAGS) -o $@"
        return command if directory in ("dtpools", "util") else [*command, f"F77LINK={link}", f"FCLINK={link}"]
