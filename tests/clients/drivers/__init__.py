"""One program for each client, written as its users would write it.

Each is run as `DRIVER API ACTION` with BASE_URL, API_KEY and MODEL in the environment, and prints
what the client gave it as JSON, under `result` or `raised`.
They run in `.venv-clients`, and don't import the gateway.
"""
