import pytest

from policyline.flows.credentials import refuse_credentials
from policyline.rllib_core.errors import InputError


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("password", "hunter2"),
        ("API_KEY", "hunter2"),
        ("aws_secret_access_key", "hunter2"),
        ("token", "hunter2"),
        ("path", "s3://someone:hunter2@bucket/logs"),
        ("path", ["https://bucket.example/logs.csv?X-Amz-Signature=hunter2"]),
    ],
)
def test_a_credential_is_refused_by_its_key_alone(key, value):
    with pytest.raises(InputError, match=f"env.kwargs.{key} looks like a credential") as refusal:
        refuse_credentials({"env": {"kwargs": {key: value}}})
    assert "hunter2" not in str(refusal.value)


def test_ordinary_settings_pass():
    settings = {"eos_token": "</s>", "secret": 7, "key": "red", "path": "s3://logs/day=1", "password": ""}
    assert refuse_credentials(settings | {"start_from": "models:/cart@champion"}) is None
