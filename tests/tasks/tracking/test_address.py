import pytest

from policyline.tasks.tracking.address import without_credentials


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:hunter2@mlflow.example:5000/base?token=x", "https://mlflow.example:5000/base"),
        ("postgresql://me:hun/ter+2==@db/mlflow", "postgresql://db/mlflow"),
        ("mysql+pymysql://me:hun#t?er2@db/mlflow", "mysql+pymysql://db/mlflow"),
        ("postgresql:///mlflow?host=db&password=hunter2", "postgresql:///mlflow"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_a_url_is_shown_without_any_part_of_its_password(url, shown):
    assert without_credentials(url) == shown
