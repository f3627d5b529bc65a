def setup(page, upstream):
    (page.folder / "report.pdf").write_bytes(b"%PDF-1.4\n")
    upstream.script("Sales rose in every region.")


def check(upstream):
    [file_id] = upstream.files
    [question] = upstream.requests[-1].body["input"]
    assert question["content"][0] == {"type": "input_file", "file_id": file_id}
