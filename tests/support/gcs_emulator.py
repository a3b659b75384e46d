"""gcp-storage-emulator: a GCS that somebody else wrote, though without preconditions."""

import contextlib
import logging
import threading

from tests.support.gcs_service import BUCKET


@contextlib.contextmanager
def running_emulator():
    """The URL of gcp-storage-emulator with an empty bucket."""
    from functools import partial
    from http.server import HTTPServer

    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    storage = Storage(use_memory_fs=True)
    create_bucket(BUCKET, storage)
    # The emulator's own launcher cannot report a port that the system chose.
    with HTTPServer(("127.0.0.1", 0), partial(RequestHandler, storage)) as emulator:
        emulator.socket.listen(64)
        threading.Thread(target=emulator.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{emulator.server_port}"
        finally:
            emulator.shutdown()
