"""Anthropic's Messages format, which is translated to chat and back at the gateway's edge.

    request.py -> history.py -> blocks.py, tools.py        a request becomes a chat request
    reply.py, stream.py -> search.py                       a chat answer becomes a message
    errors.py, models.py                                   Anthropic's envelope and model list

The pipeline sees only chat. Nothing here is imported until a client speaks this format.
"""
