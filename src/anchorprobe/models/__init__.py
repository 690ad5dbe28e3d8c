"""Finds, identifies and loads the models that a study uses, or asks one behind a server."""
