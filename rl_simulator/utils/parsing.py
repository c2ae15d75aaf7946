"""Parsing numbers from options and config files, and formatting them for output."""

import math
import re
from decimal import Decimal
from typing import Self

from rl_simulator.utils.errors import InputError, require

_SUFFIX_EXPONENTS = {"k": 3, "K": 3, "m": 6, "M": 6}
_THOUSANDS_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_LEADING_ZERO = re.compile(r"\d,0\d")
# Forms that are both a list and a number with a decimal comma. `0,1/255` and `0,1e-3` are lists.
_DECIMAL_COMMA = re.compile(
    r"""
      ^[+-]?\d+,\d+$                      # 1,5
    | (^|,)[+-]?0,[1-9]\d*(,|$)           # 0,1,0,5
    | ^[+-]?([1-9]\d*,\d+|0,\d*5)[/eE]    # 1,5/255 and 0,5e-3
    | ^[+-]?[1-9]\d{0,2}(,\d{3})+$        # 1,250,500
    """,
    re.VERBOSE,
)
_ROUNDING_ERROR = 1e-12


class FloatLiteral(float):
    """A float that keeps its source text, for `tomllib.loads(text, parse_float=FloatLiteral)`.

    An integer setting can then accept `1e6` and refuse the ambiguous `100.000`.
    """

    text: str

    def __new__(cls, text: str) -> Self:
        literal = super().__new__(cls, text)
        literal.text = str(text)
        return literal


def _parse_decimal(text: str) -> Decimal | None:
    """Parse a decimal, a fraction or a number with a k or M suffix. Return None if invalid."""
    numerator, slash, denominator = text.replace("\N{MINUS SIGN}", "-").strip().partition("/")
    exponent = _SUFFIX_EXPONENTS.get(numerator[-1:], 0)
    try:
        value = Decimal(numerator[:-1] if exponent else numerator).scaleb(exponent)
        value = value / Decimal(denominator) if slash else value
    except ArithmeticError:
        return None
    return value if math.isfinite(value) else None


def parse_number(text: str | float) -> float:
    """Parse a finite number such as `0.05`, `1e-3`, `1/255`, `1_000` or `50k`."""
    text = str(text).strip()
    value = None if text.endswith("m") else _parse_decimal(text)  # `5m` could be milli or mega.
    if value is None:
        cause = ": the comma is ambiguous" if re.search(r"\d,\d", text) else ""
        raise InputError(f"'{text}' is not a number{cause}. Write it like 0.05 or 1/255.")
    return float(value)


def parse_integer(text: str | float) -> int:
    """Parse an integer such as `1000`, `1_000`, `1e3`, `50k` or `1.5M`.

    `100.000` and `100,000` are refused, since they mean 100 in some locales and 100000 in others.
    """
    text = text.text if isinstance(text, FloatLiteral) else str(text).strip()
    require(
        not _THOUSANDS_GROUPS.fullmatch(text),
        f"'{text}' is ambiguous: the separator could mark thousands or decimals. "
        f"Write the integer without it, like {re.sub('[.,]', '', text)}.",
    )
    value = _parse_decimal(text)
    if value is None or value != value.to_integral_value():
        raise InputError(f"'{text}' is not an integer. Write it like 50000, 5e4 or 50k.")
    return int(value)


def parse_numbers(text: str, *, is_vector: bool = False) -> list[float]:
    """Parse numbers separated by commas, semicolons or spaces, with optional brackets.

    Text that could contain a decimal comma, such as `0,01` or `1,5`, is refused. Brackets or a
    decimal point elsewhere in `text` make `1,5` a list, and so does `is_vector`, with which the
    caller checks the length.
    """
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    items = re.sub(r"\s*/\s*", "/", text.strip("[]()"))
    is_list = is_vector or "." in text or text.startswith(("[", "("))
    for group in re.split(r",?[;\s]+", items):
        if _LEADING_ZERO.search(group) or (not is_list and _DECIMAL_COMMA.search(group)):
            raise InputError(
                f"'{text}' is ambiguous: a comma could be a decimal mark or a list separator. "
                "Write decimals with a point, like 0.05, and lists like 0,0.5,1 or '0 1'."
            )
    return [parse_number(item) for item in re.split(r"[,;\s]+", items) if item]


def format_number(value: float, style: str = ".3f") -> str:
    """Format `value` with the format spec `style`, keeping at least two significant digits.

    A fixed-point or percent `style` gains decimals where it needs them, so 0.012 under `.1f` is
    `0.012`, and 0.9996 under `.1%` is `99.96%`. Negative zero has no sign.
    """
    sign, style = ("+", style[1:]) if style.startswith("+") else ("", style)
    match = re.fullmatch(r"(,?)\.(\d+)([f%])", style)
    if match and _ROUNDING_ERROR < abs(value) < math.inf:
        grouping, decimals, kind = match[1], int(match[2]), match[3]
        magnitude = abs(value) * (100 if kind == "%" else 1)
        if kind == "f" and magnitude < 1e-5:
            return f"{value:{sign}.2g}"
        required = 1 - math.floor(math.log10(magnitude))
        if kind == "%" and 99 < magnitude < 100 - 100 * _ROUNDING_ERROR:
            required = -math.floor(math.log10(100 - magnitude) + 1e-9)
        while decimals < required and round(magnitude, decimals) != round(magnitude, required):
            decimals += 1
        style = f"{grouping}.{decimals}{kind}"
    return f"{value:{sign}z{style}}"


def format_eps(eps: float) -> str:
    """Format a radius as `n/255` if it has that form, and otherwise as a decimal."""
    levels = eps * 255
    return (
        f"{levels:.0f}/255"
        if 0 < round(levels) < 51 and abs(levels - round(levels)) < 1e-9
        else f"{eps:g}"
    )
