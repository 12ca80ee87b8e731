"""The assignment of subtrees to workers, which needs no cluster."""

import numpy as np

from xptree.distributed.subtree_tasks import plan_jobs


def test_jobs_respect_capacity_and_balance_slots():
    sizes = np.random.default_rng(0).integers(1, 1000, 200)
    jobs, loads = plan_jobs(sizes, 1000, 3), np.zeros(3)
    for nodes, slot in jobs:
        assert sizes[nodes].sum() <= 1000
        loads[slot] += sizes[nodes].sum()
    assert sorted(np.concatenate([job.nodes for job in jobs])) == list(range(200))
    assert np.ptp(loads) < 100
    assert len(jobs) < 1.5 * sizes.sum() / 1000
