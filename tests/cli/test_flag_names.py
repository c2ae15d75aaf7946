"""Parameter names in library messages become the running command's flags."""

import inspect

import pytest

from cli import flag_names
from cli.commands import evaluate


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("set `gamma`.", "set --gamma."),
        ("`episodes=5` or `certify=True`", "--episodes 5 or --certify"),
        ("`attacks` is empty", "--attack is empty"),
        ("try `protocol.sticky=0.25`", "try --protocol sticky=0.25"),
        ("`protocol.sticky` is unset", "--protocol sticky is unset"),
        ("`tau` and gamma", "`tau` and gamma"),
    ],
)
def test_translate(message, expected):
    flag_names.set_active_flags(inspect.signature(evaluate.run_command).parameters.values())
    assert flag_names.translate_parameter_names(message) == expected
