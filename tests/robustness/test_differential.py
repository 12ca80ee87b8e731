"""A slice of the long run in `ci/differential.py`, without the kernels that few other tests compile."""

import pytest

from support.differential import check_case


@pytest.mark.parametrize("seed", range(60))
def test_backends_and_exports_agree(seed):
    check_case(seed)
