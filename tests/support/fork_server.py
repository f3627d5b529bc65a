"""A process that has imported the command, and runs it in a fork for each request.

Requests and replies are lines of JSON. A number asks for that child's exit status, which is null
while it runs. An object describes a child to start, and the reply is its id.
"""

import gc
import json
import os
import runpy
import sys

import deepseek_asgi.cli  # noqa: F401


def serve():
    """Answer requests. Only a child returns, with the request that it was made for."""
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(request, int):
            has_ended, status = os.waitpid(request, os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if has_ended else None
        else:
            reply = os.fork()
            if reply == 0:
                return request
        print(json.dumps(reply), flush=True)
    sys.exit()


def become_command(arguments, files, cwd, environment):
    for number, path in enumerate(files):
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY)
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[0] = cwd
    sys.argv[1:] = arguments
    runpy.run_module("deepseek_asgi", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    # Or each child would copy every page that the collector touches.
    gc.freeze()
    become_command(**serve())
