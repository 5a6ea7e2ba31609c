.PHONY: demo test lint format lock benchmarks

demo test lint format lock:
	./dev $@

# Each takes minutes and a quiet machine, and some need peers or data: each page in docs/ gives its own.
benchmarks:
	@ls benchmarks | sed -n 's/^\([a-z][a-z_]*\)\(\.py\)\{0,1\}$$/.venv\/bin\/python -m benchmarks.\1 --help/p'
