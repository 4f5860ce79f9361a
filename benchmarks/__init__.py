"""Speed and accuracy, measured side by side. `docs/benchmarks.md` has the commands and the figures."""
