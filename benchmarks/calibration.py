"""How often `two_pathways` says "two" in simulated worlds. `make calibration` runs it."""

import argparse
import time

import numpy as np
from scipy.special import expit

from anchorprobe import two_pathways
from anchorprobe.stats.dip import dip_p_value, dip_statistic
from benchmarks.worlds import ONE, TWO, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", type=int, default=100, help="worlds of each kind with one mechanism")
    parser.add_argument("--two", type=int, default=30, help="worlds of each kind with two")
    parser.add_argument("--samples", type=int, default=450)
    parser.add_argument("--loudness", type=float, default=0.2, help="the noise's scale over the logits' spread")
    parser.add_argument("--only", default="", help="the worlds that have this in their names")
    asked = parser.parse_args()
    print("| mechanisms | world | says two | the dip of ΔP says two | interval holds the share | seconds |")
    print("|---|---|---|---|---|---|")
    for mechanisms, kinds, count in [("one", ONE, asked.one), ("two", TWO, asked.two)]:
        for number, (name, world) in enumerate(kinds.items() if count else []):
            if asked.only not in name:
                continue
            said, dipped, covered, seconds = [], [], [], 0.0
            for seed in 10_000 * (1 + number) + np.arange(count):  # the tests use low seeds
                before, after, kept = world.draw(seed, asked.samples, asked.loudness)
                started = time.process_time()
                found = two_pathways(before, after, clusters=[answers(asked.samples)] * world.clustered)
                seconds += (time.process_time() - started) / count
                said.append(found.p_value < 0.05)
                delta_p = np.sign(before) * (expit(after) - expit(before))
                dipped.append(dip_p_value(dip_statistic(delta_p), asked.samples) < 0.05)
                if mechanisms == "two":
                    covered.append(found.q_interval[0] <= (kept < 0.5).mean() <= found.q_interval[1])
            rates = " | ".join(f"{np.mean(hits):.0%}" if hits else "" for hits in (said, dipped, covered))
            print(f"| {mechanisms} | {name} | {rates} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
