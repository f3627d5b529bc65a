"""The simulator's Files API. It keeps what describes a file, and not its content."""

import os
import secrets
import time

from aiohttp import web

from deepseek_asgi.formats.codec import JSON

# As in one of DeepSeek's accounts.
MAX_FILES = 10_000


class FileRoutes:
    """Serves `/files` from a dictionary of the files by id."""

    def __init__(self, files: dict[str, JSON]) -> None:
        self._files = files

    def table(self) -> list[web.RouteDef]:
        """Return the routes."""
        path = "/{_:(?:v1/)?}files"
        return [
            web.post(path, self._upload),
            web.get(path, self._list),
            web.get(path + "/{id}", self._retrieve),
            web.delete(path + "/{id}", self._delete),
        ]

    async def _upload(self, http: web.Request) -> web.Response:
        form = await http.post()
        upload = form.get("file")
        if not isinstance(upload, web.FileField) or "purpose" not in form:
            return _error(400, "An upload needs a purpose and a file.")
        with upload.file as content:
            size = content.seek(0, os.SEEK_END)
        if len(self._files) >= MAX_FILES:
            return _error(400, "The account has too many files.")
        file_id = f"file-api-{secrets.token_hex(16)}"
        now = int(time.time())
        file = {
            "id": file_id,
            "object": "file",
            "bytes": size,
            "created_at": now,
            "filename": upload.filename,
            "purpose": form["purpose"],
        }
        if "expires_after[seconds]" in form:
            file["expires_at"] = now + int(str(form["expires_after[seconds]"]))
        self._files[file_id] = file
        return web.json_response(file)

    async def _list(self, http: web.Request) -> web.Response:
        files = list(self._files.values())
        return web.json_response({"object": "list", "data": files, "has_more": False})

    async def _retrieve(self, http: web.Request) -> web.Response:
        file = self._files.get(http.match_info["id"])
        return web.json_response(file) if file else _error(404, "No such file.")

    async def _delete(self, http: web.Request) -> web.Response:
        file = self._files.pop(http.match_info["id"], None)
        if file is None:
            return _error(404, "No such file.")
        return web.json_response({"id": file["id"], "object": "file", "deleted": True})


def _error(status: int, message: str) -> web.Response:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    return web.json_response({"error": error}, status=status)
