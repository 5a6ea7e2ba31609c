"""The load generator beside GuideLLM, AIPerf, `vllm bench serve` and a bare socket. Linux only."""
