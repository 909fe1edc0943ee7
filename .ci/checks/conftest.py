"""The checks use the same fixtures as the tests."""

from tests.conftest import *  # noqa: F403
