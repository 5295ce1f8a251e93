import numpy as np
import pytest

from cytomorph.arrays import mostly_zeros


@pytest.mark.parametrize("shape", [(0,), (3, 0), (5,), (40, 50, 60)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.float64])
def test_a_mostly_zero_array_acts_as_numpys_zeros(shape, dtype):
    written, other = mostly_zeros(shape, dtype), mostly_zeros(shape, dtype)
    written[...] = 1
    np.testing.assert_array_equal(written, np.ones(shape, dtype), strict=True)
    np.testing.assert_array_equal(other, np.zeros(shape, dtype), strict=True)
