"""Where answers come from. Nothing here knows of ASGI."""
