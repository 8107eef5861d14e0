import numpy as np
import pytest

from imshard.neighbours.rows import unit_rows


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_rows_are_scaled_to_length_one_and_zero_rows_stay(dtype):
    scaled = unit_rows(np.array([[150, 200], [0, 0]], dtype))
    assert scaled.dtype == np.float32
    np.testing.assert_allclose(scaled, [[0.6, 0.8], [0, 0]], rtol=1e-6)


def test_one_row_or_a_stack_of_them_is_scaled_along_the_last_axis():
    np.testing.assert_allclose(unit_rows([3e-60, 4e-60]), [0.6, 0.8], rtol=1e-6)
    np.testing.assert_array_equal(unit_rows(np.ones((2, 3, 4)), dtype=np.float64), np.full((2, 3, 4), 0.5))
