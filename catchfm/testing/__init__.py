"""The contract suite that every plugin passes. It needs pytest."""

import pytest

pytest.register_assert_rewrite("catchfm.testing.contract")
