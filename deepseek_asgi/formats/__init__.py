"""The API formats: the shape of each one's requests, events and errors. Nothing here does I/O."""
