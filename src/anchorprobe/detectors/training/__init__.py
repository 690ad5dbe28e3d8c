"""Fits detector methods on a study's runs, saves them, and tries them on other rows."""
