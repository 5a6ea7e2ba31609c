from collections import Counter
from dataclasses import replace

import pytest
import torch

from engine_under_test.reference import LLM, SamplingParams
from engine_under_test.reference.detokenizer import Detokenizer
from engine_under_test.reference.sampler import sample

GREEDY = SamplingParams(max_tokens=24, temperature=0, ignore_eos=True)


def reply(llm, prompt, params):
    return llm.generate(prompt, params)[0].outputs[0]


def test_a_sequence_gets_the_same_tokens_in_a_changing_batch_as_alone(tiny):
    prompts = [f"prompt {number} " * (1 + 5 * number) for number in range(9)]
    params = [
        SamplingParams(3 + 7 * n % 20, ignore_eos=True, temperature=0.8 * (n % 2), top_p=0.9, seed=n)
        for n in range(9)
    ]
    together = [result.outputs[0] for result in tiny.generate(prompts, params)]
    assert together == [reply(tiny, *request) for request in zip(prompts, params, strict=True)]
    assert [len(output.token_ids) for output in together] == [3, 10, 17, 4, 11, 18, 5, 12, 19]


def test_a_waiting_request_takes_a_slot_as_soon_as_one_is_free(tiny):
    engine = tiny.engine
    sequences = [engine.prepare([5, 6], replace(GREEDY, max_tokens=n)) for n in (2, 9, 9, 9, 9)]
    for sequence in sequences:
        engine.submit(sequence)
    for _ in range(3):
        engine.step()
    assert [len(sequence.output) for sequence in sequences] == [2, 3, 3, 3, 1]
    engine.run_until_idle()


def test_seeds_decide_sampled_replies(tiny):
    first, again, other = (reply(tiny, "hello", SamplingParams(seed=seed)).text for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.15, 0.5, 0.05, 0.3]),
        ({"top_p": 0.7}, [0, 0.625, 0, 0.375]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_k": 3}, [0.158, 0.526, 0, 0.316]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [0.062, 0.685, 0.007, 0.247]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"min_tokens": 1}, [0.3, 0, 0.1, 0.6]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(tiny, settings, expected):
    draws = 4000
    sequence = tiny.engine.prepare([1], SamplingParams(seed=0, **settings))
    logits = torch.tensor([0.15, 0.5, 0.05, 0.3]).log().repeat(draws, 1)
    counts = Counter(sample(logits, [sequence] * draws, eos=[1]))
    assert [counts[token] / draws for token in range(4)] == pytest.approx(expected, abs=0.025)
    assert set(counts) == {token for token, share in enumerate(expected) if share}


def test_the_end_token_stops_a_reply_unless_it_is_ignored_or_too_early(tiny, monkeypatch):
    tokens = reply(tiny, "hello", GREEDY).token_ids
    monkeypatch.setattr(tiny.get_tokenizer(), "eos", [tokens[0]])
    stopped = reply(tiny, "hello", replace(GREEDY, ignore_eos=False))
    assert (stopped.token_ids, stopped.text, stopped.finish_reason) == (tokens[:1], "", "stop")
    assert reply(tiny, "hello", GREEDY).token_ids == tokens
    assert len(reply(tiny, "hello", replace(GREEDY, ignore_eos=False, min_tokens=24)).token_ids) == 24


def test_a_stop_string_that_spans_tokens_is_left_out(tiny):
    text = reply(tiny, "hello", GREEDY).text
    stop = text[9:15]
    stopped = reply(tiny, "hello", replace(GREEDY, stop=["never said", stop]))
    assert (stopped.text, stopped.finish_reason) == (text[: text.index(stop)], "stop")
    assert reply(tiny, "hello", replace(GREEDY, stop=text[-2:] + "never said")).text == text


def test_half_a_character_is_held_back():
    detokenizer = Detokenizer(lambda tokens: bytes(tokens).decode(errors="replace"), list(b"hi"), [])
    assert [detokenizer.push(byte, True) for byte in "a€b".encode()] == ["a", "", "", "€", "b"]


def test_every_built_in_token_has_text_that_gives_the_same_token_again(tiny):
    tokenizer = tiny.get_tokenizer()
    tokens = list(range(tiny.engine.model.shape.vocabulary))
    assert all(tokenizer.decode([token]) for token in tokens)
    assert tokenizer.encode(tokenizer.decode(tokens)) == tokens
    assert len(tokenizer.encode("One word, one token: café")) == 7


def test_sixteen_bit_weights_run():
    assert len(reply(LLM("random-tiny", dtype="bfloat16", threads=1), "hello", GREEDY).token_ids) == 24
