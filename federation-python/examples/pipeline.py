"""Splits documents into pages, reads each page, and puts each document together again.

fedctl work --app -- python pipeline.py
"""

from dataclasses import dataclass

from federation import App, AsyncJob, DeadLetter, Job, current_step, micro_batch

PROMPT = "Give the first words of this page."

app = App()


@dataclass
class Document:
    text: str


@dataclass
class Page:
    number: int
    text: str


@micro_batch(max_size=16, linger=0.2)
async def embed(texts: list[str]) -> list[list[int]]:
    """This and `ask` stand for calls to a provider."""
    current_step().add_cost(0.01)
    return [[len(text), len(text.split())] for text in texts]


async def ask(prompt: str, text: str) -> str:
    current_step().add_cost(0.25)
    current_step().add_usage("input_tokens", len(f"{prompt} {text}".split()))
    return " ".join(text.split()[:3])


@app.handler("docs.split")
def split(job: Job[Document]) -> None:
    # A form feed ends each page, as in the output of `pdftotext`.
    texts = job.payload.text.removesuffix("\f").split("\f")
    pages = (Page(number, text) for number, text in enumerate(texts, 1))
    job.fan_out("docs.read", pages, then="docs.assemble", despite_failures=True)


@app.handler("docs.read", slots=200)
async def read(job: AsyncJob[Page]) -> dict[str, object]:
    page = job.payload
    if not page.text.strip():
        raise DeadLetter(f"page {page.number} is blank")
    vector = await job.step("embed", embed, page.text)
    title = await job.step(
        "extract", ask, PROMPT, page.text, limit="llm", units=1200, estimate=0.25
    )
    return {"title": title, "vector": vector}


@app.handler("docs.assemble")
def assemble(job: Job) -> dict[str, object]:
    return {"titles": [page["title"] for page in job.results()], "unread": len(job.failures())}


if __name__ == "__main__":
    app.serve()
