"""When `kernels="auto"` loads and compiles, and the cache on disk. Durations are injected, never measured."""

import gc
import io
import os
import sys
from collections import defaultdict

import numpy as np
import pytest

import xptree
from xptree.backends import compiler_process, dispatch, variants
from xptree.backends.numba.intrinsics import availability, compiler, disk_cache
from xptree.backends.numba_loading import load_numba
from xptree.backends.variants import Job, Variant

COMPILE_SECONDS = 10


def start_new_process(monkeypatch):
    """Reset the state that does not outlive a process."""
    monkeypatch.setattr(variants, "_usages", defaultdict(variants.Usage))
    monkeypatch.setattr(variants, "loaded_variants", loaded_variants := set())
    monkeypatch.setattr(dispatch, "loaded_variants", loaded_variants)


@pytest.fixture(autouse=True)
def use_empty_cache(monkeypatch, tmp_path):
    assert load_numba()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(variants, "PROBE_INTERVAL", 0)
    monkeypatch.setattr(compiler_process, "_processes", {})
    start_new_process(monkeypatch)


@pytest.fixture
def cached_names():
    return set()


@pytest.fixture
def create_variant(cached_names):
    """A factory of mock variants, whose cache is `cached_names`."""

    def create(name):
        def compile_kernels():
            if name not in cached_names and not availability.may_compile.get():
                raise availability.CacheMissError(name)
            cached_names.add(name)

        return Variant(name, COMPILE_SECONDS, compile_kernels)

    return create


def test_each_variant_compiles_only_for_its_own_work(create_variant):
    large, small = create_variant("large"), create_variant("small")
    assert not large.is_ready(Job(COMPILE_SECONDS - 1))
    assert large.is_ready(Job(COMPILE_SECONDS))
    assert large.is_ready(Job(0))
    assert not small.is_ready(Job(0))


def test_time_of_earlier_jobs_counts(create_variant):
    variant = create_variant("fit")
    variants._usages["fit"].seconds = COMPILE_SECONDS - 1
    assert not variant.is_ready(Job(0))
    assert variant.is_ready(Job(1))


def test_concurrent_threads_count_their_time_once(create_variant, monkeypatch):
    variant, end_times = create_variant("fit"), iter([105, 106, 110])
    with monkeypatch.context() as patch:
        patch.setattr(variants.time, "perf_counter", lambda: next(end_times))
        for start_time in 100, 101, 109:
            variant.add_portable_time(start_time)
    assert variants._usages["fit"].seconds == 7


def test_cached_variant_is_used_by_any_job_once_numba_is_loaded(create_variant, cached_names):
    variant = create_variant("fit")
    assert not variant.is_ready(Job(0))
    cached_names.add("fit")
    assert variant.is_ready(Job(0))


def test_repeated_short_processes_compile_once(create_variant, monkeypatch):
    variant = create_variant("fit")
    for _ in range(COMPILE_SECONDS // 2):
        variants._usages["fit"].seconds = 2
        assert not variant.is_ready(Job(0))
        variants._write_history()
        start_new_process(monkeypatch)
    assert not variant.is_ready(Job(0.01))
    assert variant.is_ready(Job(2))
    assert not disk_cache.find_files("*.history")


@pytest.mark.parametrize(("thread_count", "expected_names"), [(1, []), (2, ["fit"])])
def test_compiler_process_needs_threads_and_work(create_variant, monkeypatch, thread_count, expected_names):
    variant, started_names = create_variant("fit"), []
    monkeypatch.setattr(compiler_process, "is_supported", lambda: True)
    monkeypatch.setattr(compiler_process, "start_once", lambda name, _: started_names.append(name))
    for seconds in 0.5, 2:
        assert not variant.is_ready(Job(seconds, lambda: thread_count))
    assert started_names == expected_names
    assert variant.is_ready(Job(COMPILE_SECONDS, lambda: thread_count)) == (thread_count == 1)
    assert variant.is_ready(Job(10 * COMPILE_SECONDS, lambda: thread_count))


def test_job_compiles_if_compiler_process_has_failed(create_variant, monkeypatch):
    variant, job = create_variant("fit"), Job(0, lambda: 2)
    monkeypatch.setattr(compiler_process, "is_supported", lambda: True)
    monkeypatch.setattr(compiler_process, "start_once", lambda *_: None)
    for factor, expected in (2, False), (3, True):
        variants._usages["fit"].seconds = factor * COMPILE_SECONDS
        assert variant.is_ready(job) == expected


def forget_kernels(monkeypatch):
    """Bypass the kernels in memory, so that only the cache on disk can serve a kernel."""
    compiler.compile_kernel.cache_clear()
    monkeypatch.setattr(compiler, "_load_or_compile", compiler._load_or_compile.__wrapped__)


def test_compiler_process_fills_the_cache(monkeypatch):
    forget_kernels(monkeypatch)
    variant = dispatch.get_variant("contributions")
    assert not variant.is_ready(Job(0))
    for name in variant.name, "concurrent":
        compiler_process.start_once(name, variant.compile_kernels)
    assert list(compiler_process._processes) == [variant.name]
    compiler_process.wait_for_variant(variant.name)
    assert variant.is_ready(Job(0))
    compiler_process._stop_processes()


def add_one(value):
    return value + 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compilation_is_shown_only_on_a_terminal(monkeypatch, is_terminal):
    forget_kernels(monkeypatch)
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: is_terminal
    for _ in range(2):
        compiler.compile_kernel.cache_clear()
        assert compiler.compile_kernel(add_one)(1) == 2
    assert stream.getvalue().count("compiling CPU kernel add_one") == is_terminal
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (disk_cache, "hash_kernel_sources", lambda: "edited"),
        (compiler, "CHECKS_BOUNDS", not compiler.CHECKS_BOUNDS),
        (compiler.numba, "__version__", "other"),
        (compiler.cpu_target.target_context.codegen(), "_get_host_cpu_name", lambda: "other"),
    ],
    ids=["sources", "bounds-check", "numba", "cpu"],
)
def test_cached_kernel_depends_on(monkeypatch, owner, name, value):
    def is_cached():
        compiler.compile_kernel.cache_clear()
        return Variant("add_one", 1, lambda: compiler.compile_kernel(add_one)).load(may_compile=False)

    forget_kernels(monkeypatch)
    assert not is_cached()
    compiler.compile_kernel(add_one)
    assert is_cached()
    monkeypatch.setattr(owner, name, value)
    assert not is_cached()


def test_only_the_newest_versions_are_kept(tmp_path):
    root = disk_cache.list_directories()[0].parent
    for modification_time in range(5):
        (directory := root / f"version{modification_time}").mkdir(parents=True)
        (directory / "old.kernel").touch()
        os.utime(directory, (modification_time, modification_time))
    disk_cache.write_file("new.kernel", b"")
    assert {path.name for path in root.iterdir()} == {
        "version3",
        "version4",
        disk_cache.hash_kernel_sources(),
    }


def test_unwritable_directory_is_read_and_the_next_is_written(monkeypatch, tmp_path):
    def open_unless_first(dir):
        if dir == directories[0]:
            raise PermissionError
        return io.BytesIO()

    directories = [tmp_path / name / "version" for name in ("package", "user")]
    monkeypatch.setattr(disk_cache, "list_directories", lambda: directories)
    disk_cache.write_file("first.kernel", b"")
    monkeypatch.setattr(disk_cache, "TemporaryFile", open_unless_first)  # Permissions do not restrict root.
    disk_cache.write_file("second.kernel", b"")
    assert [path.parent for path in disk_cache.find_files("*.kernel")] == directories


def test_installation_without_sources_compiles_without_a_cache(monkeypatch, tmp_path):
    forget_kernels(monkeypatch)
    monkeypatch.setattr(disk_cache, "PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(disk_cache, "hash_kernel_sources", disk_cache.hash_kernel_sources.__wrapped__)
    assert compiler.compile_kernel(add_one)(1) == 2
    assert not list(tmp_path.iterdir())


def test_precompile_covers_default_estimators(monkeypatch):
    precompiled_names, required_names = set(), set()
    monkeypatch.setattr(Variant, "load", lambda variant: not precompiled_names.add(variant.name))
    monkeypatch.setattr(dispatch, "load_numba", lambda: False)
    assert xptree.precompile() == disk_cache.list_directories()[0]
    monkeypatch.setattr(Variant, "is_ready", lambda variant, _: bool(required_names.add(variant.name)))
    X = np.arange(8.0)[:, None]
    for name in xptree.__all__:
        if name.endswith(("Classifier", "Regressor")):
            model = getattr(xptree, name)().fit(X, np.arange(8) // 4)
            model.explain(X)
            model.predict_shap(X)
    assert required_names - precompiled_names == {"resume_pruning-float64"}  # compiled by a fit


def test_precompile_reports_errors(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="criteria contains 'gain'"):
        xptree.precompile("gain")
    with pytest.raises(ValueError, match="splitters contains 'exact'"):
        xptree.precompile(splitters=["best", "exact"])
    monkeypatch.setattr(availability, "is_usable", False)
    with pytest.raises(RuntimeError, match="Numba is disabled"):
        xptree.precompile()
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(PermissionError, match="NUMBA_CACHE_DIR"):
        xptree.precompile()
