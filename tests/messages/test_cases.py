"""Real requests that Anthropic has answered."""

import subprocess
import sys

from tests.support.shared import shared


def test_every_real_request_is_served_as_it_was_meant(serve, standin):
    gateway = serve(base_url=standin)
    arguments = [gateway.origin, standin, shared("cases/messages.jsonl"), "--show", "3"]
    check = [sys.executable, "-B", shared("tools/check_requests.py"), *arguments]
    result = subprocess.run(check, capture_output=True, text=True, check=False)
    assert "served faithfully: 340/340" in result.stdout, result.stdout + result.stderr
