import pytest

from fuzz_targets import run_case


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("target", "cases"),
    [
        ("landmarks", 1500),
        ("workbooks", 100),
        ("images", 1000),
        ("volumes", 300),
        ("nudges", 500),
        ("models", 80),
        ("knee-models", 20),
        ("knee-states", 300),
    ],
)
def test_a_damaged_file_is_read_or_refused_by_name(target, cases):
    assert {run_case(target, number) for number in range(cases)} == {"read", "refused"}
