"""Many ranks and many iterations."""

import os

import pytest
from support.tasks import TASKS, assert_same


@pytest.mark.parametrize("task", TASKS)
def test_many_ranks_agree_with_one(mfp, task):
    """$MFP_MANY_RANKS sets how many. Even five is a prime, and more than some of these jobs can use."""
    deck, _ = TASKS[task]
    ranks = int(os.environ.get("MFP_MANY_RANKS", 5))
    assert_same(mfp(deck, ranks=ranks, timeout=None), mfp(deck), tolerance=1e-3)


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer holds on to freed memory")
@pytest.mark.parametrize("task", ["simulate", "control", "operator", "forecast"])
def test_memory_is_flat_over_10000_iterations(mfp, task):
    deck, length = TASKS[task]
    common = (deck, "run.checkpoint_every=0.1s", "train.validate_every=500")
    short, long = (mfp(*common, f"{length}={count}").summary["peak_mib"] for count in (1000, 10000))
    print(f"\n{task}: {short:.2f} MiB after 1,000 and {long:.2f} MiB after 10,000")
    assert long - short < 2


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer has memory of its own")
def test_peak_memory_is_that_of_the_run_alone(mfp):
    deck, _ = TASKS["simulate"]
    ballast = b"x" * (300 << 20)
    small, large = (mfp(deck, f"model.particles={count}").summary["peak_mib"] for count in (500, 10**6))
    assert small + 8 < large < len(ballast) >> 20
