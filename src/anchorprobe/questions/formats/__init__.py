"""Readers of the file formats that questions come in. `files` chooses among them."""
