"""Reads the examples, links and headings of a Markdown page.

A `python` block is run, and a `text` block right after it is its output. Each line of an `sh` block is a
command that must succeed. In a `console` block, each command follows `$ `, and its output follows it. A line
`...` stands for any lines of output. A comment on the line before a block changes what is done with it:

    <!-- not run: REASON -->          It cannot run in a test.
    <!-- file: NAME -->               It is written to this file.
    <!-- run with: NEW for OLD -->    It is run with this text replaced, for want of the hardware.
"""

import math
import re
import shlex
from dataclasses import dataclass, replace

_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>not run|file|run with): (?P<argument>.+) -->\n)?"
    r"```(?P<language>\w*)\n(?P<code>(?s:.*?))^```\n",
    re.MULTILINE,
)
_OTHER_CODE = re.compile(r"^ *(```|~~~)|(?<=\n\n) {4,}\S", re.MULTILINE)
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)")
_TIME = re.compile(r"\b\d[\d.,]* (?:ns|us|ms|s)\b")


@dataclass(frozen=True)
class Example:
    """`kind` is `python`, `command` or `file`. `shown` is the output on the page, if it has any."""

    kind: str
    line: int
    code: str
    shown: str | None = None
    file: str = ""


def examples(page: str) -> list[Example]:
    """Return what is to be run, in order. Raise `ValueError` for a block that is neither run nor marked."""
    if other := _OTHER_CODE.search(prose(page)):
        raise ValueError(f"Line {_line(page, other.start())}: write code between unindented ``` lines.")
    found: list[Example] = []
    python_end = None
    for block in _BLOCK.finditer(page):
        mark, argument, language, code = block.groups()
        line = _line(page, block.start("code"))
        if mark == "run with":
            new, old = argument.split(" for ")
            code = code.replace(old, new)
        if mark == "not run":
            pass
        elif mark == "file":
            found.append(Example("file", line, code, file=argument))
        elif language == "python":
            found.append(Example("python", line, code))
            python_end = block.end()
        elif language == "text" and python_end == block.start() - 1:
            found[-1] = replace(found[-1], shown=code)
        elif language == "sh":
            found += [_command(line, command) for command in code.replace("\\\n", "").splitlines()]
        elif language == "console" and code.startswith("$ "):
            for turn in re.split(r"(?m)^\$ ", code.replace("\\\n", ""))[1:]:
                found.append(_command(line, *turn.split("\n", 1)))
        else:
            raise ValueError(f"Line {line}: this block is not run. Mark it with <!-- not run: REASON -->.")
    return found


def _command(line: int, command: str, shown: str | None = None) -> Example:
    words = shlex.split(command, comments=True)
    if words[:1] != ["partitioner"] or re.search(r"[$|&;<>`]", command):
        raise ValueError(f"Line {line}: {command!r} is not run. Mark it with <!-- not run: REASON -->.")
    return Example("command", line, shlex.join(words), shown)


def _line(page: str, position: int) -> int:
    return page.count("\n", 0, position) + 1


def agrees(shown: str, real: str) -> bool:
    """Tell whether two outputs are the same, but for times, rounding, alignment and the lines `...`."""
    wanted, got = (
        [_NUMBER.split(" ".join(_TIME.sub("TIME", line).split())) for line in text.strip().splitlines()]
        for text in (shown, real)
    )
    reached = {0}
    for line in wanted:
        if line == ["..."]:
            reached = set(range(min(reached), len(got) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(got) and _same_line(line, got[at])}):
            return False
    return len(got) in reached


def _same_line(shown: list[str], real: list[str]) -> bool:
    """Each line is its words and its numbers, in turns."""
    return shown[::2] == real[::2] and all(map(_same_number, shown[1::2], real[1::2]))


def _same_number(shown: str, real: str) -> bool:
    """The last digit of a fraction may be off by one. A small error is all rounding, so its size counts."""
    low, high = sorted((float(shown), float(real)))
    if high < 0.01:
        return high < 1e-5 or high <= 2 * low
    last_digit = 10.0 ** -len(shown.partition(".")[2]) if "." in shown else 0
    return math.isclose(low, high, abs_tol=1.01 * last_digit)


def prose(page: str) -> str:
    """Return the page with blanks in place of its blocks."""
    return _BLOCK.sub(lambda block: re.sub(".", " ", block[0]), page)


def links(page: str) -> list[str]:
    """Return the targets of the links and images that stay within the repository."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    targets = re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"(?m)^\[[^]]+\]: +(\S+)", text)
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page: str) -> set[str]:
    """Return the anchors that GitHub gives the headings."""
    found: set[str] = set()
    for heading in re.findall(r"(?m)^#+ (.+)", prose(page)):
        anchor = base = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            anchor = f"{base}-{(repeats := repeats + 1)}"
        found.add(anchor)
    return found
