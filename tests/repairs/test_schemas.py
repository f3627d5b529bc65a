from deepseek_asgi.repairs import schemas

VALID = {"type": "object"}
INVALID = {"type": "int"}


def test_an_invalid_schema_is_never_taken_for_a_valid_one():
    checker = schemas.SchemaChecker()
    requests = [[VALID], [INVALID], [VALID, INVALID], [INVALID], [VALID]]
    assert [checker.are_valid(each) for each in requests] == [True, False, False, False, True]


def test_a_valid_schema_is_checked_once_until_newer_ones_push_it_out(monkeypatch):
    checked, schema_error = [], schemas.schema_error
    monkeypatch.setattr(
        schemas, "schema_error", lambda each: checked.append(each) or schema_error(each)
    )
    checker = schemas.SchemaChecker()
    assert checker.are_valid([VALID]) and checker.are_valid([VALID])
    assert len(checked) == 1

    for number in range(schemas.MAX_REMEMBERED):
        assert checker.are_valid([{"const": number}])
    checked.clear()
    assert checker.are_valid([VALID])
    assert len(checked) == 1
