"""Packs an installation of Convoy as a wheel.

This module is pip's build backend (PEP 517), and `make dist` runs it as `backend.py TREE DIRECTORY`.
"""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import re
import shlex
import stat
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
VERSION = re.findall(r'^version = "(.*)"', (SOURCE / "Cargo.toml").read_text(), re.MULTILINE)[0]
STEM = f"convoy_mpi-{VERSION}"
METADATA = f"""\
Metadata-Version: 2.4
Name: convoy-mpi
Version: {VERSION}
Summary: An MPI 5.0 runtime: mpiexec, mpicc and the libraries
License-Expression: MIT OR Apache-2.0
""".encode()
PLAIN, EXECUTABLE = 0o644, 0o755
# The values of `e_machine` in an ELF header.
MACHINES = {62: "x86_64", 183: "aarch64"}


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    """Builds with make, which takes PROFILE, ABIS, VERBS and OFI from the environment."""
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["make", "-C", str(SOURCE), "all", f"TREE={tree}"], check=True)
        return pack(Path(tree), Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Packs the last commit."""
    archive = Path(sdist_directory).resolve() / f"{STEM}.tar.gz"
    with tempfile.TemporaryDirectory() as scratch:
        metadata = Path(scratch, "PKG-INFO")
        metadata.write_bytes(METADATA)
        options = [f"--prefix={STEM}/", f"--add-file={metadata}", f"--output={archive}"]
        subprocess.run(["git", "-C", str(SOURCE), "archive", *options, "HEAD"], check=True)
    return archive.name


def pack(tree: Path, directory: Path) -> str:
    """Writes a wheel and returns its name. Pip installs its `data/` at the root of the environment."""
    files = {f"{STEM}.data/data/{name}": (data, mode) for name, data, mode in without_links(tree)}
    if (tree / "lib/convoy/mpich").exists():
        # mpi4py's wheel loads this ABI's library, and an extension must be built for the same one.
        files[f"{STEM}.data/data/etc/convoy-wrapper-abi"] = (b"mpich\n", PLAIN)
    tag = f"py3-none-{platform_tag([data for data, _ in files.values()])}"
    description = f"Wheel-Version: 1.0\nGenerator: convoy\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files[f"{STEM}.dist-info/METADATA"] = (METADATA, PLAIN)
    files[f"{STEM}.dist-info/WHEEL"] = (description.encode(), PLAIN)
    record = "".join(f"{name},sha256={digest(data)},{len(data)}\n" for name, (data, _) in files.items())
    files[f"{STEM}.dist-info/RECORD"] = (f"{record}{STEM}.dist-info/RECORD,,\n".encode(), PLAIN)

    path = directory / f"{STEM}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, (data, mode) in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | mode) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path.name


def without_links(tree: Path) -> Iterator[tuple[str, bytes, int]]:
    """Yields each file's name, contents and mode.

    A wheel cannot hold symbolic links. Copies of the commands and libraries would be large, so a link
    to one becomes a small program or a linker script.
    """
    alias = compile_alias()
    for path in sorted(path for path in tree.rglob("*") if path.is_file()):
        name = path.relative_to(tree).as_posix()
        if path.is_symlink() and name.startswith("bin/"):
            yield name, alias, EXECUTABLE
        elif path.is_symlink() and name.endswith(".so"):
            yield name, f"INPUT({path.resolve().name})\n".encode(), PLAIN
        else:
            yield name, path.read_bytes(), EXECUTABLE if path.stat().st_mode & stat.S_IXUSR else PLAIN


def compile_alias() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        compiler, program = shlex.split(os.environ.get("CC") or "cc"), Path(scratch, "alias")
        subprocess.run([*compiler, "-Os", "-s", str(SOURCE / "packaging/alias.c"), "-o", str(program)], check=True)
        return program.read_bytes()


def platform_tag(contents: list[bytes]) -> str:
    """Returns a tag with the newest glibc that any binary needs, so that pip refuses a host that is too old."""
    binaries = [data for data in contents if data.startswith(b"\x7fELF")]
    needs = [int(minor) for data in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", data)]
    machine = MACHINES.get(int.from_bytes(binaries[0][18:20], "little"), platform.machine())
    return f"manylinux_2_{max(needs)}_{machine}" if needs else f"linux_{machine}"


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    print(pack(Path(sys.argv[1]), Path(sys.argv[2])))
