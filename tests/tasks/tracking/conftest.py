import pytest

from policyline.tasks.tracking import history


@pytest.fixture
def new_run(name):
    """Creates an MLflow run of the model `name`, as the train flow would, and returns its id."""
    return lambda **tags: history.open_run(name, None, "test", {history.FLOW_RUN_TAG: "flow"} | tags)
