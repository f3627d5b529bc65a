"""Files at the upstream, each bound to its caller. It is imported only with `allow_files`.

    api.py         calls DeepSeek's Files API       library.py  one caller's files
    references.py  checks a request's file ids      slots.py    caps the uploads in flight
    documents.py   finds its inline documents       copies.py   uploads each of those once

A **copy** is the uploaded file that stands in for an inline document.
"""

from contextlib import AbstractContextManager, aclosing, suppress

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import RETRY_SOON, ConfigurationError, GatewayError, UpstreamUnavailable
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.pipeline.files.api import NewFile
from deepseek_asgi.pipeline.files.copies import Copies, Uploads
from deepseek_asgi.pipeline.files.documents import can_read_files, documents_in, with_copies
from deepseek_asgi.pipeline.files.library import Library
from deepseek_asgi.pipeline.files.references import with_own_files
from deepseek_asgi.pipeline.files.slots import UploadSlots
from deepseek_asgi.pipeline.pacing import Pacer
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.files import FileRecord
from deepseek_asgi.state.store import Store, StoreError

# The uploads that are on disk at once, and those on their way to DeepSeek, which takes no more.
MAX_RECEIVED = 32
MAX_SENT = 15


class Files:
    """What all runs share for their files."""

    def __init__(self, failover: Failover, store: Store, settings: Settings, pacer: Pacer) -> None:
        if not hasattr(store, "logs"):
            raise ConfigurationError("allow_files needs a store that has `logs`.")
        self._failover = failover
        self._store = store
        self._settings = settings
        self._pacer = pacer
        self._receiving = UploadSlots(MAX_RECEIVED)
        self._sending = UploadSlots(MAX_SENT)
        self._uploads = Uploads(self._sending)

    def library(self, caller: Caller) -> Library:
        """Return a caller's files."""
        max_files = self._settings.max_files_per_caller
        return Library(self._failover, self._store.logs, caller, max_files)

    async def acquire_upload_slot(self, run: Run) -> AbstractContextManager[object]:
        """Wait for room for a client's upload. Leaving a `with` block on the result frees it."""
        return await self._receiving.acquire(run.caller.id)

    async def upload(self, run: Run, file: NewFile) -> FileRecord:
        """Upload a file for the run's caller."""
        library = self.library(run.caller)
        with await self._sending.acquire(run.caller.id):
            await library.make_room()
            return await library.add(file, run.as_owner().fence(self._store))

    async def attach(self, run: Run, draft: Draft, *, may_upload: bool = True) -> Draft:
        """Return the upstream's request, whose file ids are checked and documents uploaded."""
        if not draft.format.history_field:
            return draft
        caller = run.caller
        library = self.library(caller)
        owner = run.as_owner()
        await owner.pause()
        draft = await with_own_files(draft, library, self._pacer)
        if not (library.upstreams and can_read_files(draft, library.upstream)):
            return draft
        steps = documents_in(draft, self._settings.max_file_bytes)
        documents = await self._pacer.finish(caller.id, steps)
        if not documents:
            return draft
        copies = Copies(self._store.logs, library, owner.fence(self._store), self._uploads)
        if not may_upload:
            for document in documents:
                if await copies.find(document.content_digest) is None:
                    raise GatewayError(404, "A document has no copy.", code="document_lost")
        return await with_copies(draft, documents, copies, library.upstream)

    async def watch_copies(self, run: Run, draft: Draft, batches: Batches) -> Batches:
        """Yield an answer. After a refusal, forget the copies that are gone from the upstream.

        Otherwise the same documents would be refused until their copies expire.
        """
        try:
            async with aclosing(batches):
                async for events in batches:
                    yield events
        except GatewayError as error:
            is_refusal = error.status in (400, 404) and not isinstance(error, UpstreamUnavailable)
            if is_refusal and draft.copy_ids and run.attempts:
                await self._raise_if_copies_are_gone(run.caller, draft)
            raise

    async def _raise_if_copies_are_gone(self, caller: Caller, draft: Draft) -> None:
        library = self.library(caller)
        is_any_gone = False
        # The refusal itself says more than a failure here would.
        with suppress(GatewayError, StoreError):
            for record in (await library.index.find(draft.copy_ids)).values():
                is_any_gone |= await library.forget_if_gone(record)
        if is_any_gone:
            message = "The upstream has lost its copy of a document. Try again, to upload it anew."
            raise GatewayError(503, message, code="document_lost", headers=RETRY_SOON)

    async def aclose(self) -> None:
        """End the uploads that have outlived their runs."""
        await self._uploads.aclose()
