"""Whatever is wrong with the cache or with numba's private hooks, the numbers are right or there are none."""

import os
import sys

import numba
import numpy as np
import pytest
from numba.core import event
from numba.core.compiler import CompileResult

import polars_fwl as fwl
from polars_fwl.kernels import cache, numba_hooks
from polars_fwl.kernels.jit import Kernel, Vector, inlined


def first_plus_one(values: Vector) -> float:
    return values[0] + 1


def first_plus_two(values: Vector) -> float:
    return values[0] + 2


def compiles(function=first_plus_one, expected=4.0):
    """Get the kernel as a new process would, and check its result. True if it had to be compiled."""
    with event.install_recorder("numba:compile") as compilations:
        assert Kernel(function).compile()(np.array([3.0])) == expected
    return bool(compilations.buffer)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba_hooks, "_missing", set())
    monkeypatch.setattr(numba_hooks, "_reported", set())
    return tmp_path / "cache"


@pytest.fixture
def stored(root):
    assert compiles()
    (path,) = root.glob("*/*")
    return path


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed page": lambda data: data[:512] + bytes(4096) + data[4608:],
    "one bit": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    "longer": lambda data: data + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_one_compile(stored, damage):
    stored.write_bytes(DAMAGE[damage](stored.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_file_cannot_pass_for_another_kernel(stored):
    stored.rename(stored.with_name(stored.name.replace("one", "two")))
    assert compiles(first_plus_two, expected=5.0)


def test_a_file_cannot_pass_for_another_version(stored, monkeypatch):
    monkeypatch.setattr(numba, "__version__", "99.0")
    stored.parent.rename(numba_hooks.cache_folders()[0])
    assert compiles()


def test_where_nothing_can_be_written_each_process_compiles(root):
    root.write_text("A file is in the way, which stops even the superuser.")
    assert [compiles(), compiles()] == [True, True]


def test_a_write_that_fails_leaves_nothing_behind(stored):
    stored.unlink()
    stored.mkdir()
    assert compiles()
    assert list(stored.parent.iterdir()) == [stored]


def test_a_process_whose_source_was_replaced_neither_reads_nor_writes(stored, monkeypatch):
    before = stored.stat().st_mtime_ns
    monkeypatch.setattr(cache, "_source_digest", lambda: "upgraded")
    assert compiles()
    assert stored.stat().st_mtime_ns == before


class TestWithoutAChosenFolder:
    @pytest.fixture(autouse=True)
    def in_package(self, root, tmp_path, monkeypatch):
        monkeypatch.setattr(numba.config, "CACHE_DIR", "")
        monkeypatch.setattr(cache, "_IN_PACKAGE", tmp_path / "__pycache__")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
        return tmp_path / "__pycache__"

    def test_the_users_cache_serves_where_the_package_is_read_only(self, in_package, tmp_path):
        in_package.touch()
        assert [compiles(), compiles()] == [True, False]
        assert list(tmp_path.glob("user/numba/*/*.kernel"))

    def test_only_our_stale_folders_are_removed(self, in_package):
        in_use, forgotten = (cache.folders_for(platform)[0] for platform in ("in use", "forgotten"))
        foreign = in_package / "foreign"
        for folder in (in_use, forgotten, foreign, in_package / "polars-fwl-earlier-release"):
            (folder / "contents").mkdir(parents=True)
        os.utime(forgotten, (0, 0))
        assert compiles()
        assert set(in_package.iterdir()) == {in_use, foreign, numba_hooks.cache_folders()[0]}


def calls_a_subroutine():
    @inlined
    def plus(value, step):
        return value + step

    def outer(values: Vector) -> float:
        return plus(values[0], 1)

    return outer


class TestChangesInNumba:
    def test_this_numba_has_every_hook(self):
        assert compiles(calls_a_subroutine())
        assert not numba_hooks._missing

    @pytest.mark.parametrize("hook", ["_rebuild", "_reduce"])
    def test_without_a_hook_of_the_cache_it_compiles_and_warns_once(self, hook, monkeypatch):
        monkeypatch.delattr(CompileResult, hook)
        with pytest.warns(fwl.FwlWarning, match=f"has changed CompileResult.{hook}") as caught:
            assert [compiles(), compiles(), compiles()] == [True] * 3
        assert len(caught) == 1

    def test_a_cache_that_is_never_asked_is_noticed(self, monkeypatch):
        ignored = property(lambda _: numba.core.caching.NullCache(), lambda *_: None)
        monkeypatch.setattr(numba.core.registry.CPUDispatcher, "_cache", ignored, raising=False)
        with pytest.warns(fwl.FwlWarning, match="has changed Dispatcher._cache"):
            assert compiles()

    def test_without_a_hook_of_libraries_subroutines_are_compiled_in_full(self, monkeypatch):
        monkeypatch.setattr(numba_hooks, "_LIBRARY_HOOKS", ["_renamed"])
        with pytest.warns(fwl.FwlWarning, match="has changed _renamed"):
            assert compiles(calls_a_subroutine())

    def test_an_option_that_is_gone_is_left_out(self):
        with pytest.warns(fwl.FwlWarning, match="has changed _renamed"):
            compiled = numba_hooks.compile_kernel(first_plus_one, "one", "f8(f8[::1])", _renamed=False)
        assert compiled(np.array([3.0])) == 4.0

    def test_a_hook_that_is_called_in_another_way_is_refused(self, monkeypatch):
        monkeypatch.setattr(numba_hooks._DiskCache, "load_overload", lambda self: None)
        with pytest.raises(fwl.FwlError, match=r"could not compile .* install an earlier numba"):
            compiles()

    def test_a_disabled_compiler_is_refused(self, monkeypatch):
        monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
        with pytest.raises(fwl.FwlError, match="Unset NUMBA_DISABLE_JIT"):
            compiles()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_first_compile_in_a_terminal_says_what_the_wait_is_for(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    numba_hooks._announce_compiling.cache_clear()
    assert compiles() and compiles(first_plus_two, expected=5.0)
    assert capsys.readouterr().err.count("polars-fwl is compiling") == is_terminal
    numba_hooks._announce_compiling.cache_clear()
    assert not compiles()
    assert not capsys.readouterr().err
