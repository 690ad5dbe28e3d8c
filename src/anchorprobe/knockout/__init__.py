"""What cutting attention to the question does to the probes: flips, ΔP and each sample's pathway."""
