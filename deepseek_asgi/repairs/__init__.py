"""Repairs: a small named rule for each difference between OpenAI and DeepSeek.

Nothing here does I/O.
"""
