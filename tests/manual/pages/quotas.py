def check(upstream):
    assert len(upstream.requests) == 1, "the refused request must cost no upstream call"
