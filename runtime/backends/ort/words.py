"""Finds a provider's own reasons for leaving nodes to the CPU. It gives them only in its verbose log."""

import re
from collections.abc import Iterable

from ...messages import plain_words

_NODE = re.compile(r"Operator type: \S+ Node name: (.*?) Node index: \d+")
_REASON = re.compile(r"REASON : (.*)")
_RESTATED = re.compile(r"\S+ node `.*` will not be assigned to .*")
_VALIDATOR = re.compile(r"\] (QNN\.\S+ failed) for node `.*` (of type .*?)(?:\x1b\[m)?$")
_NO_KERNEL = re.compile(
    r"\] (\w+ kernel not found in registries) for Op type: \S+ node name: (.*?)(?:\x1b\[m)?$"
)


def reasons_in(log: Iterable[str]) -> dict[str, str]:
    """Return the words that a log has on each refused node, by the node's name in the log."""
    found: dict[str, str] = {}
    nodes, detail = list[str](), ""
    for line in log:
        if match := _NO_KERNEL.search(line):
            found[match[2]] = match[1]
        elif match := _VALIDATOR.search(line):
            detail = f" ({match[1]} for a node {match[2]})"
        elif "Validation " in line:
            nodes, detail = [], detail if "FAILED" in line else ""
        elif match := _NODE.search(line):
            nodes.append(match[1])
        elif match := _REASON.search(line):
            words = plain_words(_RESTATED.sub("", match[1].replace("EP.", "EP. "))).rstrip(".!")
            found |= dict.fromkeys(nodes, words + detail)
            nodes, detail = [], ""
    return found
