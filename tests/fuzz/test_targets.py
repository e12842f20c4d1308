"""The fuzzer's checks, on seeded mutations of their examples."""

import random

import pytest

from tests.fuzz.targets import TARGETS, TOKENS


@pytest.mark.parametrize("name", TARGETS)
def test_no_mutation_of_a_valid_input_breaks_a_parser(name):
    check, examples = TARGETS[name]
    chance = random.Random(name)
    for _ in range(400):
        data = chance.choice(examples)
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(data) + 1)
            insert = chance.choice([*TOKENS, b"", chance.choice(examples), chance.randbytes(1)])
            data = data[:at] + insert + data[at + chance.choice([0, 0, 1, 8]) :]
        check(data)
