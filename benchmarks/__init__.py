"""Speed and memory, as ratios within one run on one machine. docs/performance.md has the method."""
