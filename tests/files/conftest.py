import pytest


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return save
