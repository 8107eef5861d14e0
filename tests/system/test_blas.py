from threadpoolctl import threadpool_limits

from imshard.system.blas import blas_threads, one_blas_thread


def test_the_last_of_overlapping_holders_restores_the_limit():
    with threadpool_limits(2):
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = blas_threads()
        second.__exit__(None, None, None)
        assert (during, blas_threads()) == (1, before)
