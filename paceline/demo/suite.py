"""How the demo launches the reference engine, and the load that it sends."""

MODEL = "random-tiny"

# One thread leaves a core for the load generator and the tracker, which keeps launches alike.
SERVE = [
    *("{python}", "-m", "reference", "--port", "{port}", "--model", "{model}"),
    *("--threads", "1", "--device", "cpu"),
]

CASES: dict[str, dict[str, int | float]] = {
    "many-users": {
        "input_tokens": 16,
        "output_tokens": 32,
        "concurrency": 32,
        "requests": 32,
        "top_p": 0.9,
        "warmup": 2,
    },
    "long-prompt": {"input_tokens": 512, "output_tokens": 16, "concurrency": 1, "requests": 10},
}
