"""Runs batches through vLLM's `LLM` class, or one like it, inside the engine's own environment.

    python driver.py MODULE PORT MODEL [ENGINE FLAGS...]

The runner hands batches over on a loopback port, so that one load of the model serves many cases.
Only the call to `generate` is timed. This file uses nothing but Python 3.9's standard library.
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import sys
import time
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

SAMPLING = ("max_tokens", "min_tokens", "ignore_eos", "temperature", "top_p", "top_k", "seed", "stop")
Json = dict[str, Any]


class Driver:
    def __init__(self, module: str, model: str, flags: list[str]) -> None:
        self.engine = importlib.import_module(module)
        self.llm = self.engine.LLM(**llm_arguments(self.engine, ["--model", model, *flags]))
        self.tokenizer = self.llm.get_tokenizer()

    def generate(self, body: Json) -> Json:
        requests = body["requests"]
        settings = [self.sampling(request) for request in requests]
        prompts = [self.prompt(request) for request in requests]
        start = time.perf_counter()
        if all(prompt is not None for prompt in prompts):
            results = self.llm.generate(prompts, settings, use_tqdm=False)
        else:
            results = self.llm.chat([request["messages"] for request in requests], settings, use_tqdm=False)
        duration_s = time.perf_counter() - start
        return {"duration_s": duration_s, "outputs": [self.output(r, body.get("pieces")) for r in results]}

    def tokenize(self, body: Json) -> Json:
        tokens = list(self.tokenizer.encode(body["prompt"], add_special_tokens=False))
        return {"tokens": tokens, "count": len(tokens)}

    def sampling(self, request: Json) -> Any:
        given = {name: request[name] for name in SAMPLING if request.get(name) is not None}
        return self.engine.SamplingParams(**given)

    def prompt(self, request: Json) -> Json | None:
        """None for a chat that only the engine itself can lay out."""
        if "prompt_token_ids" in request:
            return {"prompt_token_ids": request["prompt_token_ids"]}
        if "prompt" in request:
            return {"prompt_token_ids": list(self.tokenizer.encode(request["prompt"]))}
        if not hasattr(self.tokenizer, "apply_chat_template"):
            return None
        text = self.tokenizer.apply_chat_template(
            request["messages"], tokenize=False, add_generation_prompt=True
        )
        return {"prompt_token_ids": list(self.tokenizer.encode(text, add_special_tokens=False))}

    def output(self, result: Any, with_pieces: object) -> Json:
        completion = result.outputs[0]
        pieces = [self.tokenizer.decode([token]) for token in completion.token_ids] if with_pieces else None
        return {
            "input_tokens": len(result.prompt_token_ids),
            "output_tokens": len(completion.token_ids),
            "finish_reason": completion.finish_reason,
            "text": completion.text,
            **({} if pieces is None else {"tokens": pieces}),
        }


def llm_arguments(engine: Any, flags: list[str]) -> Json:
    """Flags that only a server has are dropped, so that one list of flags serves both kinds of case."""
    parsed, unknown = engine.EngineArgs.add_cli_args(argument_parser(engine)).parse_known_args(flags)
    stray = [flag for flag in unknown if flag.startswith("--") and not is_server_flag(engine, flag)]
    if stray:
        sys.exit(f"error: unrecognized arguments: {' '.join(stray)}")
    if not hasattr(engine.EngineArgs, "from_cli_args"):
        return dict(vars(parsed))
    arguments = engine.EngineArgs.from_cli_args(parsed)
    defaults = engine.EngineArgs.from_cli_args(
        engine.EngineArgs.add_cli_args(argument_parser(engine)).parse_args(flags[:2])
    )
    # `LLM` has defaults of its own for some arguments, and rejects others unless they are left out.
    return {
        field.name: getattr(arguments, field.name)
        for field in dataclasses.fields(arguments)
        if field.name == "model"
        or repr(getattr(arguments, field.name)) != repr(getattr(defaults, field.name))
    }


def argument_parser(engine: Any) -> argparse.ArgumentParser:
    """vLLM's own parser also reads `--max_model_len` and dotted JSON flags. It has moved once."""
    found = find(engine, "FlexibleArgumentParser", "utils.argparse_utils", "utils")
    parser: argparse.ArgumentParser = (found or argparse.ArgumentParser)(allow_abbrev=False)
    return parser


def is_server_flag(engine: Any, flag: str) -> bool:
    homes = [f"entrypoints.{package}.cli_args" for package in ("common", "launchers", "openai")]
    add = find(engine, "make_arg_parser", *homes)
    name = flag.partition("=")[0].replace("_", "-")
    return bool(add) and name in add(argument_parser(engine))._option_string_actions


def find(engine: Any, name: str, *modules: str) -> Any:
    for module in modules:
        try:
            return getattr(importlib.import_module(f"{engine.__name__}.{module}"), name)
        except (ImportError, AttributeError):
            continue
    return None


def handler_for(driver: Driver) -> type[BaseHTTPRequestHandler]:
    routes = {"/generate": driver.generate, "/tokenize": driver.tokenize}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply(200 if self.path == "/health" else 404, {})

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path not in routes:
                self.reply(404, {"error": f"no route {self.path}"})
                return
            try:
                self.reply(200, routes[self.path](json.loads(body)))
            except Exception as error:
                traceback.print_exc()
                status = 400 if isinstance(error, (KeyError, ValueError)) else 500
                self.reply(status, {"error": f"{type(error).__name__}: {error}"})

        def reply(self, status: int, body: Json) -> None:
            data = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler


def main() -> None:
    module, port, model, *flags = sys.argv[1:]
    sys.path.insert(0, str(Path.cwd()))
    driver = Driver(module, model, flags)
    HTTPServer(("127.0.0.1", int(port)), handler_for(driver)).serve_forever()


if __name__ == "__main__":
    main()
