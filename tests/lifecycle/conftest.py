import pytest

from tests.lifecycle.support import Yard


@pytest.fixture
def make_yard(make_lab):
    """As `make_lab`, but synced, with templates, and allowed to create and destroy."""

    def make(nodes=1, **settings):
        return Yard(make_lab(nodes, **{"allow_create": True, "allow_destroy": True} | settings))

    return make


@pytest.fixture
def yard(make_yard):
    return make_yard()
