from dataclasses import replace

import pytest
import torch

from engine_under_test.reference import LLM, SamplingParams, prefix_cache
from engine_under_test.reference.batch import build_batch
from engine_under_test.reference.errors import StartError

GREEDY = SamplingParams(max_tokens=12, temperature=0, ignore_eos=True)
CHUNKED = {"enable_chunked_prefill": True, "max_num_batched_tokens": 24}
CACHED = {"enable_prefix_caching": True}


def llm(**features):
    return LLM("random-tiny", threads=1, max_num_seqs=4, device="cpu", **features)


def prompt(shared, own):
    return [n % 300 for n in range(shared)] + [(7 * n + own) % 300 for n in range(own)]


def submit(engine, tokens, max_tokens=12):
    sequence = engine.prepare(tokens, replace(GREEDY, max_tokens=max_tokens))
    engine.submit(sequence)
    return sequence


@pytest.mark.parametrize("features", [CHUNKED, CACHED, CHUNKED | CACHED])
def test_chunks_and_cached_prefixes_change_no_token(tiny, features):
    lengths = [(64, 0), (0, 3), (70, 9), (64, 0), (32, 250), (0, 1), (96, 40), (5, 5), (96, 1)]
    prompts = [{"prompt_token_ids": prompt(*pair)} for pair in lengths]
    params = [replace(GREEDY, max_tokens=2 + 5 * number % 11) for number in range(len(prompts))]
    assert llm(**features).generate(prompts, params) == tiny.generate(prompts, params)


def test_a_reply_goes_on_while_a_long_prompt_is_read_in_chunks():
    engine = llm(**CHUNKED).engine
    short, long = submit(engine, prompt(0, 4)), submit(engine, prompt(0, 100))
    for _ in range(5):
        engine.step()
    assert (len(short.output), len(long.output)) == (5, 1)


def test_a_prompt_that_is_dropped_half_read_leaves_no_trace(tiny):
    engine = llm(**CHUNKED | CACHED).engine
    dropped, kept = submit(engine, prompt(100, 0)), submit(engine, prompt(64, 9))
    engine.step()
    dropped.done = True
    engine.run_until_idle()
    assert kept.output == tiny.generate({"prompt_token_ids": kept.prompt}, GREEDY)[0].outputs[0].token_ids


def test_only_what_follows_a_known_prefix_is_read(monkeypatch):
    monkeypatch.setattr(prefix_cache, "MOST_BLOCKS", 3)
    engine = llm(**CACHED).engine

    def read(tokens):
        sequence = submit(engine, tokens, 1)
        engine.run_until_idle()
        return sequence.reading

    assert read(prompt(100, 0)) == range(100)
    assert read(prompt(70, 9)) == range(64, 79)
    assert read(prompt(0, 64)) == range(64)
    assert read(prompt(100, 0)) == range(32, 100)


@torch.inference_mode()
def logits_after_one_token(engine):
    sequence = engine.prepare(prompt(40, 0), GREEDY)
    sequence.reading = range(40)
    engine.cache.reserve(1, 41)
    engine.model.forward(build_batch([sequence], engine.model.device), engine.cache)
    sequence.output.append(5)
    return engine.model.forward(build_batch([sequence], engine.model.device), engine.cache)


@pytest.mark.parametrize("features", [{"quantization": "int8"}, {"kv_cache_dtype": "fp8"}])
def test_eight_bits_move_the_logits_only_a_little(tiny, features):
    exact, rounded = logits_after_one_token(tiny.engine), logits_after_one_token(llm(**features).engine)
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.1


def test_all_features_run_together():
    together = llm(**CHUNKED | CACHED, quantization="int8", kv_cache_dtype="fp8")
    results = together.generate([{"prompt_token_ids": prompt(64, n)} for n in range(6)], GREEDY)
    assert [len(result.outputs[0].token_ids) for result in results] == [12] * 6
    assert together.engine.cache.store.element_size() == 1


def test_an_unknown_quantisation_is_refused():
    with pytest.raises(StartError, match="--quantization must be one of int8, not awq"):
        llm(quantization="awq")
