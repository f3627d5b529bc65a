"""What is kept between requests. Nothing here knows of ASGI or aiohttp."""
