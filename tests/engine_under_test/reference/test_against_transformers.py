"""The engine's greedy tokens equal those of `transformers` on the same weights."""

import json

import pytest
import tokenizers
import torch
from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from engine_under_test.reference import LLM, SamplingParams
from engine_under_test.reference.errors import RequestError, StartError

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def greedy(model, prompt, tokens):
    ids = torch.tensor([prompt])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False)
    return output[0, len(prompt) :].tolist()


def save_random_llama(folder, rope, vocab_size=200, **options):
    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=48,
        intermediate_size=96,
        num_hidden_layers=3,
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=512,
        initializer_range=0.3,
        eos_token_id=None,
        rope_parameters=dict(rope),
        **options,
    )
    model = LlamaForCausalLM(config).eval()
    model.save_pretrained(folder, max_shard_size="100KB")
    words = tokenizers.models.WordLevel({f"w{number}": number for number in range(200)}, "w0")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    return model


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def chat_like_transformers(name):
    questions = ["What is the capital of France?", "Repeat this: 日本語 😀", "Hi"]
    conversations = [[{"role": "user", "content": question}] for question in questions]
    llm = LLM(name, threads=1, device="cpu")
    results = llm.chat(conversations, SamplingParams(max_tokens=14, temperature=0))

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for conversation, result in zip(conversations, results, strict=True):
        prompt = tokenizer.apply_chat_template(conversation, add_generation_prompt=True)["input_ids"]
        expected = greedy(model, prompt, 14)
        assert result.prompt_token_ids == prompt
        assert result.outputs[0].token_ids == expected
        shown = [token for token in expected if token != model.generation_config.eos_token_id]
        assert result.outputs[0].text == tokenizer.decode(shown, skip_special_tokens=True)
    return [result.outputs[0] for result in results]


def test_a_real_model_gives_the_same_prompt_tokens_replies_and_text():
    hub = HfApi()
    try:
        list(hub.list_repo_tree(SMOLLM, revision=hub.model_info(SMOLLM).sha, recursive=True))
    except HfHubHTTPError as error:
        if error.response.status_code not in (403, 404):
            raise
        pytest.skip(f"this mirror of the hub does not hold {SMOLLM}")

    reply = chat_like_transformers(SMOLLM)[0]

    assert (reply.text, reply.finish_reason) == ("The capital of France is Paris.", "stop")


def test_a_real_tokenizer_on_random_tied_weights_gives_the_same_tokens_text_and_stop(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(GPT2, chat_template=CHATML)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    save_random_llama(tmp_path, LLAMA3_ROPE, len(tokenizer), tie_word_embeddings=True)
    tokenizer.save_pretrained(tmp_path)

    reply = chat_like_transformers(str(tmp_path))[0]
    assert reply.finish_reason == "length"

    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": reply.token_ids[5]}))
    stopped = chat_like_transformers(str(tmp_path))[0]
    assert (stopped.token_ids, stopped.finish_reason) == (reply.token_ids[:6], "stop")


def test_a_name_is_downloaded_from_the_hub():
    with pytest.raises(StartError, match="the architecture gpt2"):
        LLM(GPT2)


@pytest.mark.parametrize(
    ("rope", "older_config"),
    [
        (LLAMA3_ROPE, False),
        (LLAMA3_ROPE, True),
        ({"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}, False),
    ],
)
def test_grouped_query_attention_with_scaled_rope_in_sharded_files(tmp_path, rope, older_config):
    model = save_random_llama(tmp_path, rope)
    if older_config:
        scaling = {key: value for key, value in rope.items() if key != "rope_theta"}
        edit_config(tmp_path, rope_parameters=None, rope_scaling=scaling, rope_theta=rope["rope_theta"])
    # The longest reply crosses the length at which the cache grows.
    prompts = [torch.randint(3, 200, (length,)).tolist() for length in (1, 7, 245, 40)]

    results = LLM(str(tmp_path), threads=1, max_num_seqs=3, device="cpu").generate(
        [{"prompt_token_ids": prompt} for prompt in prompts], SamplingParams(max_tokens=20, temperature=0)
    )

    assert [result.outputs[0].token_ids for result in results] == [
        greedy(model, each, 20) for each in prompts
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "the architecture gpt2"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "yarn rope scaling"),
        ({"attention_bias": True}, "bias terms"),
        ({"num_hidden_layers": 4}, "has no tensor model.layers.3"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused(tmp_path, change, message):
    save_random_llama(tmp_path, LLAMA3_ROPE)
    edit_config(tmp_path, **change)
    with pytest.raises(StartError, match=message):
        LLM(str(tmp_path))


def test_chat_needs_a_template(tmp_path):
    save_random_llama(tmp_path, LLAMA3_ROPE)
    with pytest.raises(RequestError, match="no chat template"):
        LLM(str(tmp_path)).chat([[{"role": "user", "content": "w1"}]])
