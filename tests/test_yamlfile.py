import pytest

from pfdetr import PFDETRError
from pfdetr.yamlfile import load_yaml
from tests.helpers import write

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


def test_numbers_read_as_people_mean_them():
    assert load_yaml(write("a.yaml", "a: 1e-4\nb: 010\nc: 1.5E3\nd: '1e3'")) == {
        "a": 1e-4,
        "b": 10,
        "c": 1500,
        "d": "1e3",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(BOMB, "100,000 values", id="aliases"),
        pytest.param("a: " + "[" * 50_000, "nested deeper", id="nesting"),
        pytest.param("a: " + "x" * 2**20, "larger than the limit", id="size"),
        ("a: &a [*a]", "refers to a value that holds it"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("a: 1\n\tb: 2", "line 2"),
        ("", "key: value"),
    ],
)
def test_bad_yaml_is_refused_with_its_cause(text, message):
    with pytest.raises(PFDETRError, match=message):
        load_yaml(write("a.yaml", text))
