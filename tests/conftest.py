"""Fixtures that the whole suite shares."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.backends import BACKENDS  # noqa: E402 - rewriting must be registered before the import
from xptree.backends import compiler_process  # noqa: E402

collect_ignore = ["support"]


@pytest.fixture(scope="session", autouse=True)
def disable_compiler_process():
    """The tests that need a variant compile it themselves, so a child process would repeat their work."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(compiler_process, "is_supported", lambda: False)
        yield


@pytest.fixture(params=list(BACKENDS))
def backend(request):
    """Each array library and set of kernels in turn. `support.backends.cpu_backends` narrows the choice."""
    return BACKENDS[request.param]()


@pytest.fixture(scope="session")
def data_dir():
    """The directory of published tables and of reference results, which is not in the repository."""
    configured = os.environ.get("XPTREE_TEST_DATA")
    directory = Path(configured) if configured else Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        # If XPTREE_TEST_DATA is set, a wrong path must fail the tests instead of skipping them.
        report = pytest.fail if configured else pytest.skip
        report(f"no test data at {directory}: set XPTREE_TEST_DATA to its directory")
    return directory
