"""The model of one launch: its name, and whichever of its files the runner must have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from core.engines import Engine, placeholders_in
from engine_under_test.adapter import Adapter
from runners.builds.errors import RunnerUnfit
from runners.builds.weights import Weights, get_weights
from runners.processes.supervisor import Supervisor


@dataclass(frozen=True)
class Model:
    name: str
    weights: Weights | None = None
    """None for an engine that finds its own."""
    tokenizer: Path | None = None

    @classmethod
    def fetch(
        cls, records: Path, engine: Engine, name: str | None, adapter: Adapter, supervisor: Supervisor
    ) -> Self:
        name = name or engine.model
        weights = None
        asked = "model_path" in placeholders_in(engine.launch_words()) or (adapter.serve and not engine.serve)
        if not engine.url and (asked or (Path(name).is_absolute() and Path(name).exists())):
            weights = get_weights(records, name, "gguf" if adapter.gguf else "folder", supervisor)
        tokenizer = weights.tokenizer if weights else None
        if named := engine.tokenizer_for(name):
            tokenizer = get_weights(records, named, "tokenizer", supervisor).tokenizer
            if not tokenizer:
                raise RunnerUnfit(f"The tokenizer {named} has no tokenizer.json.")
        return cls(name, weights, tokenizer)

    @property
    def paths(self) -> list[Path]:
        """What the engine must be able to read."""
        return self.weights.needed if self.weights else []

    @property
    def path(self) -> str:
        return str(self.weights.path) if self.weights else self.name
