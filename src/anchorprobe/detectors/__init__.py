"""Hallucination detectors: trained on the stages up to the interventions, and usable without the workflow."""
