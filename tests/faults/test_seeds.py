import pytest

from tests.faults.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_what_the_fuzzer_starts_from_or_once_found_is_handled(name):
    prepare, seeds = TARGETS[name]
    with prepare() as check:
        for seed in seeds:
            check(seed)
