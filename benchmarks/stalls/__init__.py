"""How long one request can hold the event loop, and how much memory many can take."""
