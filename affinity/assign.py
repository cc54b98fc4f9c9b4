"""From verdicts to one device for each node: support, then must-groups, then pins, then should-groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from .verdict import Decision, Verdict

Groups = Sequence[Sequence[int]]
_SETBACKS = ("compile failure", "accuracy", "memory")
"""Refusals that come after a device has claimed the node."""


@dataclass(frozen=True)
class Pin:
    """`devices` are numbered by priority. One name, such as `CPU`, can mean several."""

    pattern: str
    devices: tuple[int, ...]


class Unplaceable(Exception):
    """No device takes all of `nodes`, or none of those that `pin` names."""

    def __init__(self, nodes: Sequence[int], pin: Pin | None = None) -> None:
        self.nodes, self.pin = nodes, pin


@dataclass
class Assignment:
    decisions: dict[int, Decision] = field(default_factory=dict)
    pinned: set[int] = field(default_factory=set)
    """The nodes that a pin holds in place, their must-groups included."""
    overridden: dict[int, Pin] = field(default_factory=dict)
    """The nodes that are not where their pin says."""


def takers(verdicts: Sequence[Sequence[Verdict]], nodes: Sequence[int]) -> list[int]:
    """The devices that accept all of `nodes`, by priority. Reluctant ones count only if all are."""
    accepting = [d for d, column in enumerate(verdicts) if all(column[node].accepted for node in nodes)]
    return [d for d in accepting if not any(verdicts[d][node].reluctant for node in nodes)] or accepting


def assign(
    nodes: Sequence[int],
    devices: Sequence[str],
    verdicts: Sequence[Sequence[Verdict]],
    *,
    must: Groups = (),
    pins: Mapping[int, Pin] | None = None,
    should: Groups = (),
    preferred: Mapping[int, Decision] | None = None,
    follows: Mapping[int, int] | None = None,
) -> Assignment:
    """Give each of `nodes` the first device that takes it. O(nodes * devices). Raises `Unplaceable`.

    `verdicts[device][node]` is by priority. `preferred` replaces priority. `follows` maps a node that does
    next to nothing to the node whose device it shares if it can.
    """
    assigner = _Assigner(devices, verdicts, pins or {}, preferred or {})
    decisions = assigner.result.decisions
    for group in must:
        assigner.place_must(group)
    for node in assigner.pins:
        if node not in decisions:
            assigner.place_must([node])
    for node in assigner.preferred:
        if node not in decisions and (decision := assigner.wish([node])):
            decisions[node] = decision
    for group in should:
        assigner.place_should(group)
    for node in nodes:
        if node not in decisions:
            decisions[node] = assigner.first(node, (follows or {}).get(node))
    return assigner.result


class _Assigner:
    def __init__(
        self,
        devices: Sequence[str],
        verdicts: Sequence[Sequence[Verdict]],
        pins: Mapping[int, Pin],
        preferred: Mapping[int, Decision],
    ) -> None:
        self.devices, self.verdicts, self.pins, self.preferred = devices, verdicts, pins, preferred
        self.numbers = {name: number for number, name in enumerate(devices)}
        self.result = Assignment()
        self.decision = lru_cache(None)(Decision)

    def first(self, node: int, leader: int | None = None) -> Decision:
        verdict = self.verdicts[0][node]
        found = [0] if verdict.accepted and not verdict.reluctant and leader is None else self._takers([node])
        led = None if leader is None else self.result.decisions.get(leader)
        if led and self.numbers.get(led.device) in found[1:]:
            return self.decision(led.device, "group", "it does next to no work, so it stays with its input")
        return self._by_priority(found[0], node)

    def wish(self, group: Sequence[int]) -> Decision | None:
        wished = self.preferred.get(group[0])
        return wished if wished and self.numbers[wished.device] in takers(self.verdicts, group) else None

    def place_must(self, group: Sequence[int]) -> None:
        result = self.result
        allowed = {node: self._pinned_to(node) for node in group if node in self.pins}
        able = [d for d, column in enumerate(self.verdicts) if all(column[node].accepted for node in group)]
        chosen = next((d for devices in allowed.values() for d in devices if d in able), None)
        if chosen is not None:
            result.pinned.update(group)
        wished = self.wish(group)
        device = self._takers(group)[0] if chosen is None else chosen
        if chosen is None and wished:
            device = self.numbers[wished.device]
        for node in group:
            if device in allowed.get(node, ()):
                reason = f"the pin {self.pins[node].pattern!r} puts it there"
                result.decisions[node] = self.decision(self.devices[device], "pin", reason)
                continue
            if node in self.pins:
                result.overridden[node] = self.pins[node]
            if chosen is None and wished:
                result.decisions[node] = wished
            elif node not in allowed or len(group) == 1:
                reason = "it shares a value that cannot cross between devices with a node that is there"
                result.decisions[node] = self._in_group(device, node, reason)
            else:
                reason = "it shares a value that cannot cross between devices, which overrides its pin"
                result.decisions[node] = self.decision(self.devices[device], "group", reason)

    def place_should(self, group: Sequence[int]) -> None:
        decisions = self.result.decisions
        found = takers(self.verdicts, group)
        placed = [self.numbers.get(decisions[node].device) for node in group if node in decisions]
        device = placed[0] if placed else found[0] if found else None
        if device is not None and device in found:
            for node in group:
                if node not in decisions:
                    decisions[node] = self._in_group(device, node, "it stays with its quantised unit")

    def _pinned_to(self, node: int) -> list[int]:
        pin = self.pins[node]
        columns = [self.verdicts[device] for device in pin.devices]
        found = [pin.devices[at] for at in takers(columns, [node])]
        if not found and not any(column[node].cause in _SETBACKS for column in columns):
            raise Unplaceable([node], pin)
        return found

    def _takers(self, nodes: Sequence[int]) -> list[int]:
        if found := takers(self.verdicts, nodes):
            return found
        raise Unplaceable(nodes)

    def _in_group(self, device: int, node: int, reason: str) -> Decision:
        if self._takers([node])[0] == device:
            return self._by_priority(device, node)
        return self.decision(self.devices[device], "group", reason)

    def _by_priority(self, device: int, node: int) -> Decision:
        causes = [column[node].cause for column in self.verdicts[:device]]
        cause = next((cause for cause in causes if cause in _SETBACKS), "support")
        reason = "it is the next device that takes the node" if device else "the first device takes the node"
        return self.decision(self.devices[device], cause, reason)
