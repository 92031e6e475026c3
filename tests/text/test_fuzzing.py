"""A mutated program gives a module that prints and reads back, or else a `PlaitError`.

PLAIT_FUZZ_CASES sets how many mutants to try.
"""

import os
import random
import re

from support.op_examples import EVERY_OP

import plait

CASES = int(os.environ.get("PLAIT_FUZZ_CASES", "1000"))
TOKEN = re.compile(r'"[^"\n]*"|-?\d+|[%#!@]?\w+|\s+|.')
ODD_TOKENS = [
    *'()[]{}<>,:="?*%#!@^\\\0é٣',
    "-1",
    "0",
    "9" * 30,
    "9" * 5000,
    "1.0e999",
    "unit",
    "loc",
]


def programs():
    """The functions of every_op.mlir, each with the aliases and the function that it may use."""
    head, _, twice, *functions = re.split(r"(?=  func\.func)", EVERY_OP.rstrip().removesuffix("}"))
    return [f"{head}{twice}{function}}}" for function in functions]


def token_class(token):
    return token[:1].isdigit(), token[:1].isalpha()


def mutated(tokens, vocabulary, generator):
    tokens = list(tokens)
    for _ in range(generator.choice([1, 1, 1, 2, 4])):
        at, other = generator.randrange(len(tokens)), generator.randrange(len(tokens))
        wanted = token_class(tokens[at])
        replacements = [
            [],
            [generator.choice(ODD_TOKENS)],
            [generator.choice(vocabulary)],
            [generator.choice([token for token in tokens if token_class(token) == wanted])],
            tokens[other : other + generator.randrange(1, 12)],
        ]
        tokens[at : at + generator.choice([0, 1, 1, 1, 3])] = generator.choice(replacements)
    return "".join(tokens)


def test_mutants_give_a_module_or_an_error():
    generator = random.Random(0)
    originals = [TOKEN.findall(program) for program in programs()]
    vocabulary = sorted({token for tokens in originals for token in tokens})
    accepted = 0
    for _ in range(CASES):
        text = mutated(generator.choice(originals), vocabulary, generator)
        try:
            module = plait.parse(text)
        except plait.PlaitError as error:
            assert error.location.line, text
            continue
        printed = str(module)
        assert str(plait.parse(printed)) == printed, text
        accepted += 1
    assert CASES // 50 < accepted < CASES // 2
