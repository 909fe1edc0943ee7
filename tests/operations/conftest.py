import pytest

from tests.operations.support import JobLab


@pytest.fixture
def make_job_lab(make_lab):
    """As `make_lab`, but synced, with templates, and allowed to create and destroy."""

    def make(nodes=1, **settings):
        return JobLab(make_lab(nodes, **{"allow_create": True, "allow_destroy": True} | settings))

    return make


@pytest.fixture
def job_lab(make_job_lab):
    return make_job_lab()
