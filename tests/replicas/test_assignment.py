"""The plan that divides installs among replicas."""

import random
from collections import Counter

import pytest

from podlight.ledger.assignment import Assignment
from podlight.ledger.ownership import LEADER


def settle(assignment, order):
    """Let the replicas make their own moves, in any order, until none has any."""
    moved = 0
    for _ in range(20):
        for token in order.sample(sorted(assignment.replicas), len(assignment.replicas)):
            moves = assignment.list_moves(token)
            assignment = assignment._replace(tokens={**assignment.tokens, **moves})
            moved += len(moves)
    assert assignment.plan() == assignment.tokens
    return assignment, moved


@pytest.mark.parametrize("seed", range(20))
def test_any_start_ends_even_with_linked_installs_together(seed):
    dice = random.Random(seed)
    replicas = frozenset(dice.sample(range(1, 7), dice.randint(1, 5)))
    tokens = {f"i{number}": dice.randrange(7) for number in range(dice.randint(1, 30))}
    groups = {name: dice.choice("ab") for name in tokens if dice.random() < 0.2}
    settled, _ = settle(Assignment(replicas, tokens | {LEADER: 0}, groups), dice)

    assert set(settled.tokens.values()) <= replicas
    for group in "ab":
        assert len({settled.tokens[name] for name in groups if groups[name] == group}) <= 1
    sizes = [len(settled.list_owned(token) - {LEADER}) for token in replicas]
    assert max(sizes) - min(sizes) <= max(Counter(groups.values()).values(), default=1)


def test_a_new_replica_takes_only_its_share_and_the_leader_stays():
    tokens = {f"i{number}": 1 + number % 2 for number in range(12)} | {LEADER: 1}
    settled, moved = settle(Assignment(frozenset((1, 2, 3)), tokens), random.Random(0))
    assert (moved, len(settled.list_owned(3)), settled.tokens[LEADER]) == (4, 4, 1)
