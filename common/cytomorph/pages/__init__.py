"""Proofreading in a browser, served from the user's own computer."""
