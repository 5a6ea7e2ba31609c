import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Thread

import httpx
import pytest

from engine_under_test import reference
from engine_under_test.reference import EngineArgs, SamplingParams
from engine_under_test.reference.engine import Engine
from engine_under_test.reference.server import Server

CHAT = {"messages": [{"role": "user", "content": "hello"}], "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A copy of the folder, started as it would be in a repository of its own."""
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(Path(reference.__file__).parent, root / "reference")
    flags = ["--port", "0", "--threads", "1", "--max-model-len", "200", "--device", "cpu"]
    command = [sys.executable, "-m", "reference", *flags]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            process.kill()


def events(response):
    *chunks, done = (event.removeprefix("data: ") for event in response.text.strip().split("\n\n"))
    assert done == "[DONE]"
    return [json.loads(chunk) for chunk in chunks]


def test_it_describes_itself(client):
    assert client.get("/health").status_code == 200
    assert client.get("/version").json() == {"version": reference.__version__}
    (model,) = client.get("/v1/models").json()["data"]
    assert (model["id"], model["max_model_len"]) == ("random-tiny", 200)
    assert client.post("/v1/embeddings", json={}).status_code == 404


def test_tokenize_and_detokenize_undo_each_other(client):
    tokenized = client.post("/tokenize", json={"prompt": " bad kid"}).json()
    assert tokenized["count"] == len(tokenized["tokens"]) == 2
    assert client.post("/detokenize", json={"tokens": tokenized["tokens"]}).json() == {"prompt": " bad kid"}


def test_a_streamed_chat_is_the_whole_one_a_token_at_a_time(client):
    request = CHAT | {"max_tokens": 99, "max_completion_tokens": 6}
    whole = client.post("/v1/chat/completions", json=request).json()
    request |= {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, usage = events(client.post("/v1/chat/completions", json=request))

    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(each["delta"]["content"] for each in choices) == whole["choices"][0]["message"]["content"]
    assert [each["finish_reason"] for each in choices] == [None] * 5 + ["length"]
    assert choices[0]["delta"]["role"] == "assistant"
    prompt_tokens = client.post("/tokenize", json=CHAT).json()["count"]
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": 6, "total_tokens": prompt_tokens + 6}
    assert (usage["choices"], usage["usage"], whole["usage"]) == ([], counts, counts)


def test_concurrent_completions_equal_the_offline_ones(client, tiny):
    prompts = [f"prompt {number}" for number in range(20)]

    def complete(prompt):
        request = {"prompt": prompt, "seed": 7, "top_p": 0.9, "stream": True}
        chunks = events(client.post("/v1/completions", json=request))
        return "".join(chunk["choices"][0]["text"] for chunk in chunks)

    with ThreadPoolExecutor(20) as pool:
        texts = list(pool.map(complete, prompts))
    offline = tiny.generate(prompts, SamplingParams(seed=7, top_p=0.9))
    assert texts == [result.outputs[0].text for result in offline]


def test_a_chat_with_no_limit_fills_the_context(client):
    assert client.post("/v1/chat/completions", json=CHAT).json()["usage"]["total_tokens"] == 200


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/v1/completions", {"prompt": [5] * 190, "max_tokens": 11}, "maximum context length is 200 tokens"),
        ("/v1/completions", {"prompt": ""}, "The prompt is empty"),
        ("/v1/completions", {"prompt": [5, 9999]}, "Token ids must lie between"),
        ("/v1/completions", {"prompt": ["a", "b"]}, "prompt must be one string"),
        ("/v1/completions", {"prompt": "a", "max_tokens": "5"}, 'max_tokens must be a whole number, not "5"'),
        ("/v1/completions", {"prompt": "a", "temperature": float("nan")}, "temperature must lie"),
        ("/v1/completions", {"prompt": "a", "min_tokens": 17}, "min_tokens must lie"),
        ("/v1/completions", {"prompt": "a", "top_p": 0}, "top_p must be above 0"),
        ("/v1/completions", {"prompt": "a", "stop": [3]}, "stop must be a string"),
        ("/v1/completions", {"prompt": "a", "n": 2}, "does not support n"),
        ("/v1/completions", [], "must be a JSON object"),
        ("/v1/chat/completions", {"messages": []}, "at least one message"),
        ("/v1/chat/completions", {"messages": [{"role": "user"}]}, "Each message must have"),
        ("/detokenize", {"tokens": [-1]}, "tokens must be a list of token ids"),
    ],
)
def test_a_bad_request_is_told_why(client, route, body, message):
    response = client.post(route, content=json.dumps(body))
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("stream", [True, False])
def test_a_dropped_client_frees_its_slot(stream):
    engine = Engine(EngineArgs(threads=1, max_num_seqs=1, device="cpu"))
    with Server(engine, "127.0.0.1", 0) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        body = json.dumps(CHAT | {"stream": stream}).encode()
        with socket.create_connection(server.server_address) as connection:
            connection.sendall(
                b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
            )
            connection.sendall(body)
            wait_for(lambda: engine.waiting)
            engine.step()
            (sequence,) = engine.running
        wait_for(lambda: sequence.done)
        engine.step()
        server.shutdown()
    assert (engine.running, len(sequence.output)) == ([], 1)


def test_a_wrong_model_is_one_line():
    command = [sys.executable, "-m", "engine_under_test.reference", "--model", "random-tny"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: There is no folder random-tny. For --model, give")
