"""The public names that are imported only when they are asked for."""

import pytest

import deepseek_asgi


def test_every_public_name_is_listed_and_can_be_imported():
    assert set(deepseek_asgi.__all__) <= set(dir(deepseek_asgi))
    classes = [name for name in deepseek_asgi.__all__ if name[0].isupper()]
    assert [getattr(deepseek_asgi, name).__name__ for name in classes] == classes


def test_a_misspelled_name_is_an_import_error():
    with pytest.raises(ImportError, match="cannot import name 'SqliteStore'"):
        from deepseek_asgi import SqliteStore  # noqa: F401
