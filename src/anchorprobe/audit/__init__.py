"""`anchorprobe evaluate`: judges any detector on labelled rows, beside baselines. Only our own detectors need torch."""
