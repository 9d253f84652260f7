import pytest

from benchmarks import workload


def test_the_seeded_workload_is_the_same_every_time():
    assert workload.seeded((50,)) == workload.seeded((50,)) != workload.seeded((50,), seed=2)


def test_the_seeded_workload_is_shaped_like_real_sessions(corpus):
    real = workload.shape(workload.real(corpus))
    assert real["messages"] == 990 + 914
    assert workload.shape(workload.seeded()) == pytest.approx(real, rel=0.15)
