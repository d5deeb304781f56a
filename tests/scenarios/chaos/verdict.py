"""Judges a storm by the evidence that the jobs left, whatever the supervisor says."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field


@dataclass
class Verdict:
    repeats: int = 0
    at_most_once_failures: int = 0
    workflows: int = 0
    steps: int = 0
    messages: int = 0
    messages_in_inbox: int = 0
    faults: defaultdict[str, list] = field(default_factory=lambda: defaultdict(list))


def judge(
    evidence: Iterable[str], kinds: Mapping[int, str], failed: Collection[int], killed: Collection[int]
) -> Verdict:
    """`kinds` has each acknowledged run by its number. `failed` has numbers too, and `killed` pids."""
    verdict, ended, executed_by = Verdict(), set(), defaultdict(list)
    faults = verdict.faults
    for line in evidence:
        event, _, text, worker = line.split()
        number = int(text)
        if event == "start":
            executed_by[number].append(worker)
        elif event == "overlap" or executed_by[number][-1] != worker:
            faults["in two places at once"].append(number)
        else:
            ended.add(number)

    repeats_of = Counter()
    for number, kind in kinds.items():
        cut_short = executed_by[number][:-1]
        verdict.repeats += len(cut_short)
        if kind == "once" and number in failed:
            verdict.at_most_once_failures += 1
        elif number in failed or number not in ended:
            faults["lost"].append(number)
        if kind == "once" and cut_short:
            faults["at-most-once, and repeated"].append(number)
        if any(int(worker.partition("-")[0]) not in killed for worker in cut_short):
            faults["repeated, though its worker was not killed"].append(number)
        if kind != "awaits":  # those execute side by side, so one kill cuts several short
            repeats_of.update(cut_short)
    for worker, repeats in repeats_of.items():
        if repeats > 1:
            faults["more than one repeat for a killed worker"].append(worker)
    return verdict
