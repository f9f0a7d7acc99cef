"""Each example's own fixtures, with none of its services."""

import pytest

from tests.examples.support import EXAMPLES


@pytest.mark.parametrize("example", ["learning", "listings", "mirror", "shop", "signups"])
def test_an_examples_fixtures_pass(work, example):
    result = work.cli("test", "--project", EXAMPLES / example, check=False)
    assert result.status == 0, result.out + result.err
    assert not result.out.splitlines()[-1].startswith("0 passed")
