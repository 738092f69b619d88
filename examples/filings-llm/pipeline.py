"""Splits each company's filings, asks a model for fields of each part, and joins them."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

import chat
import filings

from federation import App, DeadLetter, Job

PROMPTS_FILE = Path(os.environ.get("LLM_PROMPTS", Path(__file__).with_name("prompts.toml")))
PROMPTS: dict[str, str] = tomllib.loads(PROMPTS_FILE.read_text(encoding="utf-8"))

app = App()


@dataclass
class Company:
    name: str
    paths: list[Path]


@app.handler("filings.split")
def split(job: Job[Company]) -> None:
    parts = [part for path in job.payload.paths for part in filings.parts(filings.read(path))]
    if not parts:
        raise DeadLetter("its filings have no text")
    job.fan_out("filings.read", parts, then="filings.join")


@app.handler("filings.read", slots=16)
def read(job: Job[str]) -> dict[str, str]:
    """Each field is a step of its own, so a changed prompt pays only for its own calls."""
    fields = {}
    for field, prompt in PROMPTS.items():
        question = f"{job.payload}\n\n{prompt}"
        units, estimate = chat.likely_tokens(question), chat.highest_price(question)
        fields[field] = job.step(
            field, chat.ask, chat.MODEL, question, limit="llm", units=units, estimate=estimate
        )
    return fields


@app.handler("filings.join")
def join(job: Job[Company]) -> dict[str, object]:
    parts = job.results()
    # A worker with other prompts may have read them, so the fields come from the results.
    fields = {field: list(dict.fromkeys(it.get(field) for it in parts)) for field in parts[0]}
    return {"company": job.payload.name, **fields}


if __name__ == "__main__":
    app.serve()
