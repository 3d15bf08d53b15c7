"""Arrays in a GPU's memory for mpi4py's tests, which need no CuPy. GPU_LIBRARY is exports.c, compiled."""

import copy
import ctypes
import os
import weakref
from typing import Any

library = ctypes.CDLL(os.environ["GPU_LIBRARY"])
library.allocate_on_gpu.argtypes, library.allocate_on_gpu.restype = [ctypes.c_size_t], ctypes.c_void_p
library.free_on_gpu.argtypes = [ctypes.c_void_p]
library.copy_with_gpu.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class GpuArray:
    """The contents of a NumPy array, which is brought up to date whenever they are read."""

    # The array that owns the memory, if this one is a view.
    base: "GpuArray | None" = None

    def __init__(self, mirror: Any) -> None:
        self.mirror, self.address = mirror, library.allocate_on_gpu(mirror.nbytes or 1)
        weakref.finalize(self, library.free_on_gpu, self.address)
        self.dtype, self.itemsize, self.size = mirror.dtype, mirror.itemsize, mirror.size
        self.__cuda_array_interface__ = {**mirror.__array_interface__, "data": (self.address, False)}
        self.store()

    def store(self) -> None:
        library.copy_with_gpu(self.address, self.mirror.ctypes.data, self.mirror.nbytes)

    def fetch(self) -> Any:
        library.copy_with_gpu(self.mirror.ctypes.data, self.address, self.mirror.nbytes)
        return self.mirror

    @property
    def flat(self) -> "GpuArray":
        view = copy.copy(self)
        view.mirror, view.base = self.mirror.reshape(-1), self
        return view

    def __iter__(self) -> Any:
        return iter(self.fetch().copy())

    def __len__(self) -> int:
        return len(self.mirror)

    def __getitem__(self, index: Any) -> Any:
        return self.fetch()[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.fetch()[index] = value
        self.store()


def backend(on_host: Any) -> type:
    """Returns a class like that of the tests' NumPy arrays, whose elements are on the GPU."""

    def initialize(self: Any, *arguments: Any, **options: Any) -> None:
        on_host.__init__(self, *arguments, **options)
        self.array = GpuArray(self.array)

    address = property(lambda self: self.array.address)
    return type("ArrayOnGpu", (on_host,), {"backend": "gpu", "__init__": initialize, "address": address})
