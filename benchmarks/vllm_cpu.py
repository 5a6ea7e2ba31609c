"""Measures a CPU build of vLLM, online and offline, with `paceline serve --runner`.

ENVIRONMENT is a Python environment that holds vLLM and intel-openmp.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving import serving

SHOWN = ("output_tokens_per_s", "ttft_p50", "tpot_p50", "e2e_p50", "rss_peak", "startup_time", "quality")
CONFIG = """\
[projects.vllm]
engine = "vllm"
binary = "./{{version}}/bin"
versions = ["0"]
model = {model}
flags = ["--enforce-eager", "--max-model-len", "1024", "--dtype", "{dtype}"]
checks = {{ answer_tokens = 12 }}

[projects.vllm.env]
LD_PRELOAD = "{{bin}}/../lib/libiomp5.so"
VLLM_CPU_KVCACHE_SPACE = 1
VLLM_CPU_OMP_THREADS_BIND = "nobind"
VLLM_HOST_IP = "127.0.0.1"
GLOO_SOCKET_IFNAME = "lo"
OMP_NUM_THREADS = {threads}

[projects.vllm.cases.online]
input_tokens = 64
output_tokens = 32
concurrency = 4
requests = 8

[projects.vllm.cases.offline]
offline = true
input_tokens = 64
output_tokens = 32
concurrency = 4
requests = 8
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("environment", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is slow without AVX-512")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="write the job, with its logs, to this JSON file")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        Path(folder, "0").symlink_to(options.environment.absolute())
        config = Path(folder, "paceline.toml")
        config.write_text(CONFIG.format(**vars(options) | {"model": json.dumps(options.model)}))
        with serving(config, Path(folder, "home")) as api:
            [version] = api.wait_for("vllm", 1)
            job = api.get(f"/jobs/{version['job']}")
    if options.keep:
        options.keep.write_text(json.dumps(job))
    for run in (run for launch in job["launches"] for run in launch["runs"]):
        values = [f"{name} {run['metrics'][name]['value']:.3g}" for name in SHOWN if name in run["metrics"]]
        print(f"{run['case']}: {', '.join(values) or run['reason']}", *run["warnings"], sep="\n  ")
    if failures := [launch["failure"] for launch in job["launches"] if launch["failure"]]:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
