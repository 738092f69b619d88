"""Reads each page of each document, and then sums it up. Give it `work ID` or `submit`."""

import os
import sys
import threading

import model
from dbos import DBOS, DBOSClient, EnqueueOptions

url = os.environ["FEDERATION_DATABASE_URL"].replace("postgres://", "postgresql://")


@DBOS.step(retries_allowed=True, max_attempts=10)
async def ask(text: str) -> str:
    return await model.ask(text)


@DBOS.workflow()
async def call(text: str) -> str:
    return await ask(text)


@DBOS.workflow()
async def document(pages: list[str]) -> str:
    handles = [await DBOS.enqueue_workflow_async("llm", call, page) for page in pages]
    notes = [await handle.get_result() for handle in handles]
    summary = await DBOS.enqueue_workflow_async("llm", call, " ".join(notes))
    return await summary.get_result()


if sys.argv[1] == "work":
    DBOS(config={"name": "documents", "system_database_url": url, "executor_id": sys.argv[2]})
    DBOS.launch()
    DBOS.register_queue("documents")
    DBOS.register_queue("llm", limiter={"limit": model.RATE, "period": 1}, polling_interval_sec=0.1)
    threading.Event().wait()
else:
    client = DBOSClient(system_database_url=url)
    options: EnqueueOptions = {"queue_name": "documents", "workflow_name": "document"}
    started = [client.enqueue(options, pages) for pages in model.DOCUMENTS]
    print(len([handle.get_result() for handle in started]))
