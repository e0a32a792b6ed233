import pytest

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking import code


def test_only_the_users_python_modules_travel(name, tmp_path):
    for path in (
        "world.py",
        "pack/age.py",
        ".env",
        "keys.json",
        ".git/hook.py",
        "venv/pyvenv.cfg",
        "venv/lib.py",
    ):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(path)
    folder = code.fetch_code(code.publish_code(name, tmp_path))
    assert {path.read_text() for path in folder.rglob("*") if path.is_file()} == {"world.py", "pack/age.py"}


def test_too_much_code_is_refused(name, tmp_path):
    (tmp_path / "big.py").write_bytes(b"#" * (code.MAX_BYTES + 1))
    with pytest.raises(InputError, match="folder of its own"):
        code.publish_code(name, tmp_path)
