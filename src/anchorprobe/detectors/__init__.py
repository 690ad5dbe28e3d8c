"""Hallucination detectors: trained on a study's runs, saved, and usable without the workflow."""
