"""Tables of formatted text, and their conversion to Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

# An underscore inside a word and a bracket outside a link have no meaning in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\|*`<>$~&]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
_LATEX_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`'"},  # `\\[`, `\\*` and ligatures.
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "γ": r"$\gamma$",
    "δ": r"$\delta$",
    "ε": r"$\varepsilon$",
    "κ": r"$\kappa$",
    "λ": r"$\lambda$",
    "τ": r"$\tau$",
    "Δ": r"$\Delta$",
    "Ω": r"$\Omega$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "∞": r"$\infty$",
    "−": "$-$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_LATEX_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True)
)


class Table(NamedTuple):
    """A table whose cells are plain text. Each output format escapes the text itself."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def to_markdown(self) -> str:
        """Return the title in bold, followed by a pipe table."""
        rows = (self.columns, ["---"] * len(self.columns), *self.rows)
        lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in rows]
        return "\n".join([f"**{escape_markdown(self.title)}**", "", *lines])

    def to_latex(self) -> str:
        """Return a `tabular` environment for the booktabs package, with the title as a comment."""
        header, *rows = (
            " & ".join(map(escape_latex, row)) + r" \\" for row in (self.columns, *self.rows)
        )
        alignment = "l" + "r" * (len(self.columns) - 1)
        return "\n".join(
            [
                f"% {escape_latex(self.title)}",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}",
            ]
        )


def escape_markdown(text: str) -> str:
    """Return one line of Markdown that renders as `text`."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def escape_latex(text: str) -> str:
    """Return one line of ASCII LaTeX that typesets `text` without any package.

    A character that the default fonts lack is typeset as its code point, such as U+4E2D.
    """
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    text = re.sub(r"(?<![^ \[(])-(?=\d)", "−", text)
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_latex_character, text)))


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_SYMBOLS:
        return _LATEX_SYMBOLS[character]
    if character.isascii() and character.isprintable():
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[marks[0]]}{{{letter}}}"
    return f"U+{ord(character):04X}"
