"""The process survives corrupt caches, interrupts, forks, memory limits and unusual settings."""

import errno
import mmap
import os
import shutil
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import xptree
from support.memory_limit import limit_reserved_memory
from support.mixed import KINDS, make_mixed_table
from xptree.growth import memory_check
from xptree.threads import ThreadPool

PRELUDE = """
import numpy as np, xptree
def fit_tree():
    X = np.arange(8.0)[:, None]
    assert xptree.DecisionTreeClassifier(kernels="tuned").fit(X, X[:, 0] > 3).score(X, X[:, 0] > 3) == 1
def run_small_kernel():
    from xptree.backends.numba.intrinsics.compiler import compile_kernel
    from xptree.backends.numba.bootstrap import count_draws
    from xptree.backends.numba.intrinsics.pointers import get_address
    rows, counts, keys = np.zeros(4, np.int32), np.zeros(4, np.int32), np.zeros(1, np.int64)
    compile_kernel(count_draws)(*map(get_address, (rows, counts, keys)), 1, 4, 4)
    assert counts[: keys[0]].sum() == 4
"""


def run_script(script, **environment):
    """Run `script` in a new process, and return what it wrote to stderr."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_corrupt_cache_file_is_replaced(tmp_path):
    run_script("run_small_kernel()", NUMBA_CACHE_DIR=str(tmp_path))
    (path,) = tmp_path.rglob("*.kernel")
    for kept_fraction in 0, 0.5:
        truncated = path.read_bytes()[: int(path.stat().st_size * kept_fraction)]
        path.write_bytes(truncated)
        run_script("run_small_kernel()", NUMBA_CACHE_DIR=str(tmp_path))
        assert path.stat().st_size > len(truncated)


def test_restored_cache_serves_a_new_installation(tmp_path):
    """As in CI, the package and the cache have new paths and modification times."""
    run_script("run_small_kernel()", NUMBA_CACHE_DIR=str(tmp_path / "saved"))
    for source, name in (tmp_path / "saved", "restored"), (Path(xptree.__file__).parent, "site/xptree"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, tmp_path / name, ignore=ignore, copy_function=shutil.copyfile)
    script = f"""
        assert xptree.__file__.startswith({str(tmp_path)!r})
        xptree.backends.numba.intrinsics.availability.may_compile.set(False)
        run_small_kernel()
    """
    run_script(script, NUMBA_CACHE_DIR=str(tmp_path / "restored"), PYTHONPATH=str(tmp_path / "site"))


def test_small_jobs_import_no_compiler_and_write_nothing(tmp_path):
    script = """
        import sys
        xptree.backends.variants.LOAD_SECONDS = 60  # independent of this machine's speed
        X = np.arange(8.0)[:, None]
        for model in xptree.C45Classifier(), xptree.ExtraTreesRegressor(2):
            model.fit(X, X[:, 0] > 3).explain(X)
        print(*sys.modules, file=sys.stderr)
    """
    modules = set(run_script(script, NUMBA_CACHE_DIR=str(tmp_path)).split())
    # scikit-learn 1.7 imports parts of SciPy itself.
    command = [sys.executable, "-c", "import sys, sklearn.base; print(*sys.modules)"]
    modules -= set(subprocess.check_output(command, text=True).split())
    assert "xptree" in modules
    assert not modules & {"numba", "sklearn.metrics", "scipy.stats", "scipy.optimize"}
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and inheritable pipes")
@pytest.mark.parametrize("exit_statement", ["pass", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_compiler_process_ends_with_its_parent(exit_statement):
    """The child inherits the pipe that `subprocess.run` reads to its end, so a survivor causes a timeout."""
    script = f"""
        import functools, os, signal, subprocess, time
        from xptree.backends import compiler_process
        subprocess.DEVNULL = None
        compiler_process.start_once("sleep", functools.partial(time.sleep, 200))
        print(compiler_process._processes["sleep"].poll(), flush=True)
        {exit_statement}
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120).stdout == "None\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_FSIZE")
def test_full_disk_leaves_kernels_uncached(tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        run_small_kernel()
    """
    run_script(script, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_disabled_jit_uses_portable_kernels():
    assert run_script("fit_tree()", NUMBA_DISABLE_JIT="1") == ""


INTERRUPTED_IMPORT = """
    import _thread, signal, sys, time
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    class Interrupter:
        def find_spec(self, name, *_):
            if name == "numba.core.decorators":
                sys.meta_path.remove(self)
                {interrupt}
    sys.meta_path.insert(0, Interrupter())
    try:
        {first_call}
    except KeyboardInterrupt:
        fit_tree()
    else:
        sys.exit("not interrupted")
    assert xptree.backends.numba_loading.load_numba() == {is_usable}
"""


def test_interrupt_during_numba_import():
    interrupt = "_thread.interrupt_main(); time.sleep(0.1)"
    run_script(INTERRUPTED_IMPORT.format(interrupt=interrupt, first_call="fit_tree()", is_usable=True))


def test_partly_imported_numba_falls_back():
    script = INTERRUPTED_IMPORT.format(
        interrupt="raise KeyboardInterrupt", first_call="import numba", is_usable=False
    )
    assert "Numba failed to load" in run_script(script)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_during_compilation(tmp_path):
    script = """
        import os, signal, threading, time
        from xptree.backends.numba_loading import load_numba
        from numba.core.compiler_lock import global_compiler_lock
        load_numba()
        thread = threading.Thread(target=run_small_kernel)
        thread.start()
        while thread.is_alive() and global_compiler_lock._lock.acquire(False):
            global_compiler_lock._lock.release()
            time.sleep(0.001)
        if not (child := os.fork()):
            signal.alarm(60)
            run_small_kernel()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_script(script, NUMBA_CACHE_DIR=str(tmp_path))


def test_failed_mmap_raises_memory_error(monkeypatch):
    def fail_mmap(*_, **__):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    labels = np.arange(20_000) % 5000
    model = xptree.DecisionTreeClassifier(max_depth=2, kernels="tuned")
    monkeypatch.setattr(mmap, "mmap", fail_mmap)
    with pytest.raises(MemoryError):
        model.fit(labels[:, None], labels)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_node_donation_bounds_reserved_memory():
    codes = np.arange(20_000)[:, None] % 2000
    model = xptree.DecisionTreeClassifier(kernels="tuned", n_jobs=2).fit(codes[:50], codes[:50, 0] % 20)
    with limit_reserved_memory(400 << 20):
        assert model.fit(codes, codes[:, 0] % 20).get_depth() == 1999


def test_cgroup_v1_memory_limit_is_read(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "memory.limit_in_bytes").write_text("12345\n")
    monkeypatch.setattr(
        memory_check, "CGROUP_LIMIT_PATHS", [tmp_path / path.name for path in memory_check.CGROUP_LIMIT_PATHS]
    )
    assert memory_check.get_system_memory.__wrapped__() == 12345


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("kind", KINDS)
def test_floating_point_errors_may_be_set_to_raise(kind, kernels):
    X, score = make_mixed_table(200)
    y = score > 6 if "Classifier" in kind else score * 1e-160
    model = getattr(xptree, kind)(kernels=kernels, **KINDS[kind])
    with np.errstate(all="raise"):
        model.fit(X, y, np.resize([1.0, 2.5, 1e-200], 200))
        assert len(model.predict(X)) == len(model.explain(X).contributions) == 200
        assert model.feature_importances_.sum() <= 1 + 1e-9
        assert model.describe().html
        assert model.score(X, y) <= 1
        if hasattr(model, "prune"):
            assert model.prune(X, y).get_depth() <= model.get_depth()
        elif model.bootstrap:
            assert len(model.oob_permutation_importance(X, y)) == X.shape[1]


def test_thread_pool_runs_each_task_once():
    calls = []
    with ThreadPool(8) as thread_pool:
        thread_pool.map(lambda task, _: calls.append(task), range(20_000))
    assert Counter(calls) == Counter(range(20_000))
