"""Convoy's recipe for Spack 1.0 or later. It builds the checkout that it lies in."""

# Spack's modules exist only inside Spack.
# mypy: ignore-errors

from pathlib import Path

from spack.package import conflicts, depends_on, find_libraries, license, provides, variant, version
from spack_repo.builtin.build_systems.makefile import MakefilePackage

# Each wrapper, by the name under which Spack's other packages ask for it.
WRAPPERS = {"mpicc": "mpicc", "mpicxx": "mpicxx", "mpif77": "mpif77", "mpifc": "mpifort"}


class Convoy(MakefilePackage):
    """An MPI 5.0 runtime, which also runs binaries that were built for MPICH or Open MPI."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT OR Apache-2.0")

    version("main", branch="main")

    variant("abis", default=True, description="Libraries for binaries built with MPICH or Open MPI")
    variant("fortran", default=True, description="The Fortran bindings, for gfortran or flang")
    variant("ofi", default=False, description="The plugin for EFA, Slingshot and Omni-Path")
    variant("verbs", default=False, description="The plugin for InfiniBand and RoCE")

    provides("mpi@:5.0")

    conflicts("platform=darwin")
    conflicts("platform=windows")

    depends_on("c", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("rust@1.89:", type="build")
    for plugin in ("+ofi", "+verbs"):
        depends_on("llvm+clang", type="build", when=plugin)
        depends_on("pkgconfig", type="build", when=plugin)
    depends_on("libfabric", when="+ofi")
    depends_on("rdma-core", when="+verbs")

    @property
    def build_targets(self):
        def answer(name):
            return "yes" if self.spec.satisfies(f"+{name}") else "no"

        abis = "standard mpich openmpi" if self.spec.satisfies("+abis") else "standard"
        return [f"ABIS={abis}", *(f"{name.upper()}={answer(name)}" for name in ("fortran", "ofi", "verbs"))]

    @property
    def install_targets(self):
        return ["install", f"PREFIX={self.prefix}", *self.build_targets]

    @property
    def libs(self):
        return find_libraries("libmpi_abi", root=self.prefix.lib)

    def setup_build_environment(self, env):
        if self.spec.satisfies("+verbs"):
            env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)

    def setup_dependent_package(self, module, dependent_spec):
        for attribute, wrapper in WRAPPERS.items():
            setattr(self.spec, attribute, self.prefix.bin.join(wrapper))

    def setup_run_environment(self, env):
        for wrapper in ("mpicc", "mpicxx", "mpif77", "mpif90"):
            env.set(wrapper.upper(), self.prefix.bin.join(wrapper))

    def setup_dependent_build_environment(self, env, dependent_spec):
        self.setup_run_environment(env)
        # The wrappers must call the compilers that Spack chose for the dependent.
        for name in ("CC", "CXX", "FC"):
            if compiler := getattr(dependent_spec.package.module, f"spack_{name.lower()}", None):
                env.set(f"CONVOY_{name}", compiler)
