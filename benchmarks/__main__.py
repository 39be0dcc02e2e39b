"""Run each `bench_*.py` here, or those named: `python -m benchmarks loading check`."""

import sys
from importlib import import_module
from pathlib import Path

names = sys.argv[1:] or [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
for name in names:
    import_module(f"benchmarks.bench_{name}").main()
