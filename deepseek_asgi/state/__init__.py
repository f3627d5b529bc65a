"""Stores, and what is kept in them between requests. Nothing here knows of ASGI or aiohttp."""
