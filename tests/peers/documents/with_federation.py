"""Reads each page of each document, and then sums the document up. Give it `work` or `submit`."""

import sys

import model

from federation import App, AsyncJob, Client, Throttled

app = App()


async def ask(text: str) -> str:
    try:
        return await model.ask(text)
    except model.TooManyRequests:
        raise Throttled("HTTP 429") from None


@app.handler("docs.split")
async def split(job: AsyncJob[list[str]]) -> None:
    await job.fan_out("docs.read", job.payload, then="docs.sum")


@app.handler("docs.read", slots=50)
async def read(job: AsyncJob[str]) -> str:
    return await job.step("read", ask, job.payload, limit="llm")


@app.handler("docs.sum", slots=10)
async def sum_up(job: AsyncJob[list[str]]) -> str:
    return await job.step("sum", ask, " ".join(await job.results(of=str)), limit="llm")


if sys.argv[1] == "work":
    app.serve()
else:
    batch = Client().submit("documents", "docs.split", model.DOCUMENTS)
    batch.wait()
    print(len(list(batch.results("docs.sum"))))
