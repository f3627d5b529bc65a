"""The probe of DeepSeek's Files API: it uploads a PDF of one page, asks about it and deletes it."""

from io import BytesIO

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.cli.probes.finding import Finding, is_refusal
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.files.api import MIN_LIFETIME, FilesAPI, NewFile
from deepseek_asgi.repairs.profiles import FLASH

NAME = "files"


async def probe(pipeline: Pipeline) -> Finding:
    """Do with one document what `allow_files` does."""
    upstreams = pipeline.failover.with_files(has_own_key=False)
    if not upstreams:
        return Finding(NAME, "untested", "only DeepSeek's service has them")
    account = FilesAPI(upstreams[0].backend)
    pdf = one_page_pdf("The gateway's probe was here.")
    # It expires, in case it can't be deleted.
    file = NewFile(BytesIO(pdf), len(pdf), "probe.pdf", "paged", lifetime=MIN_LIFETIME)
    step = "uploading a PDF"
    try:
        file_id = await account.upload(file)
        try:
            step = "asking about a PDF"
            await pipeline.fetch(_question_about(file_id))
            step = "deleting a PDF"
        finally:
            was_deleted = await account.delete(file_id)
    except GatewayError as error:
        is_broken = is_refusal(error) or error.code == "upstream_wrong_url"
        detail = f"{step}: {error.message[:200]}"
        return Finding(NAME, "broken" if is_broken else "unknown", detail)
    if not was_deleted:
        return Finding(NAME, "broken", f"{step}: the upstream doesn't know {file_id}")
    return Finding(NAME, "holds", "a PDF was uploaded, named in a request and deleted")


def one_page_pdf(line: str) -> bytes:
    """Make a PDF that shows one line of ASCII, which has no brackets or backslashes."""
    text = f"BT /F1 18 Tf 72 720 Td ({line}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R "
        "/Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(text)} >>\nstream\n{text}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    pdf = "%PDF-1.4\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, start=1):
        table += f"{len(pdf):010} 00000 n \n"
        pdf += f"{number} 0 obj\n{content}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(pdf)}\n%%EOF\n"
    return (pdf + table + trailer).encode()


def _question_about(file_id: str) -> UpstreamRequest:
    content = [{"type": "file", "file_id": file_id}, CHAT.text_part("What does it say?")]
    messages = [{"role": "user", "content": content}]
    return UpstreamRequest(CHAT.path, {"model": FLASH, "messages": messages, "max_tokens": 1})
