"""Gives each key the same offsets on every worker, whatever the races and crashes.

The ledger then treats a repeated event as it does a message that Kafka delivers again.

The store has no compare-and-set, so this is Paxos for each key, run through a shared table. A
worker announces a ballot and reads; then proposes the offsets of the highest earlier proposal, or
else its own, and reads again. If neither read shows a higher ballot, the proposal stands for ever.
"""

from collections.abc import Mapping

from tallystream.sources.http.offsets import attempts
from tallystream.storage.event_keys import Assignment, Ballot, KeyTable


def agree(
    table: KeyTable, proposer: int, wanted: Mapping[bytes, Assignment]
) -> dict[bytes, Assignment]:
    """`proposer` must never be used again. Later ones should be higher, to win the first round."""
    agreed: dict[bytes, Assignment] = {}
    ballot, undecided = Ballot(0, proposer), list(wanted)
    for _ in attempts():
        highest, proposals = ballot, {key: wanted[key] for key in undecided}
        table.announce(ballot, undecided)
        for key, (other, earlier) in table.others(ballot, undecided).items():
            if key in proposals and other > ballot:
                highest = max(highest, other)
                del proposals[key]
            elif key in proposals and earlier:
                proposals[key] = earlier
        if proposals:
            table.propose(ballot, proposals)
            for key, (other, _earlier) in table.others(ballot, list(proposals)).items():
                if key in proposals and other > ballot:
                    highest = max(highest, other)
                    del proposals[key]
        agreed |= proposals
        if len(agreed) == len(wanted):
            break
        undecided = [key for key in undecided if key not in agreed]
        ballot = Ballot(highest.round + (highest.proposer >= proposer), proposer)
    return agreed
