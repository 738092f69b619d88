"""What both pipelines share: the documents, and a client of the stand-in provider."""

import asyncio
import json
import os
import uuid

DOCUMENTS = [[f"page {page} of {number}" for page in range(20)] for number in range(100)]
RATE = int(os.environ["CALLS_A_SECOND"])


class TooManyRequests(Exception):
    """The provider has answered 429."""


async def ask(text: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PROVIDER_PORT"]))
    request = {"job": str(uuid.UUID(int=0)), "step": text, "idempotency_key": "", "units": 1}
    writer.write(json.dumps(request).encode() + b"\n")
    reply = await reader.readline()
    writer.close()
    if reply.startswith(b"429 "):
        raise TooManyRequests
    return f"notes on {text}"
