"""What the detectors of a finished study cost, and whether they keep their promises."""
