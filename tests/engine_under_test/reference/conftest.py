import pytest

from engine_under_test.reference import LLM


@pytest.fixture(scope="session")
def tiny():
    return LLM("random-tiny", threads=1, max_num_seqs=4, device="cpu")
