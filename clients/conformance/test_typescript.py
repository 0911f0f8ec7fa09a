"""What only the TypeScript package can get wrong: values that JSON.stringify would alter."""

import subprocess

import pytest

from .programs import TYPESCRIPT


def stringify(value, setup=""):
    code = f"""
        import {{ stringifyJson }} from "resque-bridge-client";
        {setup}
        try {{ console.log(stringifyJson({value})); }} catch (error) {{ console.log(error.name); }}
    """
    return subprocess.check_output(["node", "-e", code], cwd=TYPESCRIPT, text=True, timeout=30).strip()


def test_a_bigint_stays_a_number_where_the_application_gave_it_a_to_json():
    patch = "BigInt.prototype.toJSON = function () { return this.toString(); };"
    assert stringify("[2n ** 64n, { id: 7n }]", patch) == '[18446744073709551616,{"id":7}]'


@pytest.mark.parametrize(
    "value", ["Promise.resolve(1)", "new Date(NaN)", "new Error('no')", "new ArrayBuffer(1)"]
)
def test_a_value_that_would_arrive_empty_is_refused(value):
    assert stringify(f"[{value}]") == "InvalidError"


def test_dates_and_instances_are_written_as_usual():
    assert stringify("[new Date(0), new (class { a = 1 })()]") == '["1970-01-01T00:00:00.000Z",{"a":1}]'
