"""Fill the cache with every kernel.

numba compiles one function at a time in a process, so several processes share the work. Each goes down
the same list, and takes a kernel by being the first to create a file of its name in a temporary folder.
"""

import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polars_fwl import kernels
from polars_fwl.errors import FwlError
from polars_fwl.kernels import cache
from polars_fwl.kernels.jit import KERNELS, Kernel
from polars_fwl.kernels.numba_hooks import cache_folders

MAX_PROCESSES = 4  # Each takes about 400 MB, and the longest kernels bound the gain from more.
_WORKER = f"import sys; from {__name__} import compile_unclaimed; compile_unclaimed(sys.argv[1])"


def all_kernels() -> list[Kernel]:
    for module in pkgutil.iter_modules(kernels.__path__):
        importlib.import_module(f"{kernels.__name__}.{module.name}")
    return list(KERNELS)


def fill_cache(cores: int) -> Path:
    """Compile the kernels that the cache lacks, and return its folder."""
    folders, wanted = cache_folders(), all_kernels()
    for folder in folders:
        if not _absent(wanted, folder):
            return folder
    target = cache.first_writable(folders)
    if target is not None:
        processes = min(cores, MAX_PROCESSES, len(_absent(wanted, target)))
        with tempfile.TemporaryDirectory() as claims, _workers(processes - 1, claims, target):
            _compile_unclaimed(wanted, Path(claims), target)
        for kernel in _absent(wanted, target):  # A worker may have died, for want of memory.
            _store(kernel, target)
        if not _absent(wanted, target):
            return target
    places = " or ".join(str(folder.parent) for folder in folders) or "a cache for this installation"
    raise FwlError(
        f"The compiled kernels could not be written to {places}. Set NUMBA_CACHE_DIR to a folder that is "
        "writable and has room, and start Python again."
    )


def compile_unclaimed(claims: str) -> None:
    """What a worker process does."""
    _compile_unclaimed(all_kernels(), Path(claims), cache_folders()[0])


def _compile_unclaimed(wanted: list[Kernel], claims: Path, target: Path) -> None:
    # The longest go first, so that the processes finish together.
    for kernel in sorted(_absent(wanted, target), key=lambda kernel: -len(kernel.function.__code__.co_code)):
        try:
            (claims / kernel.name).touch(exist_ok=False)
        except FileExistsError:
            continue
        _store(kernel, target)


def _absent(wanted: list[Kernel], folder: Path) -> list[Kernel]:
    return [kernel for kernel in wanted if cache.read([folder], kernel.name) is None]


def _store(kernel: Kernel, target: Path) -> None:
    if payload := cache.read(cache_folders(), kernel.name):  # From a folder that is read-only.
        cache.write([target], kernel.name, payload)
    else:
        kernel.compile()


@contextmanager
def _workers(count: int, claims: str, target: Path) -> Iterator[None]:
    """Processes that compile meanwhile. `multiprocessing` would run the caller's script again in each."""
    paths = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NUMBA_CACHE_DIR": str(target.parent)}
    command = [sys.executable, "-P", "-c", _WORKER, claims]
    workers = []
    try:
        with suppress(OSError):  # Where no process can start, this one does all the work.
            for _ in range(count):
                workers.append(subprocess.Popen(command, env=os.environ | paths, stderr=subprocess.DEVNULL))
        yield
        for worker in workers:
            worker.wait()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
