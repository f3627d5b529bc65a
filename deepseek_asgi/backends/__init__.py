"""Backends, each of which makes one attempt at one request. Nothing here knows of ASGI."""
