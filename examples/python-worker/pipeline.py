"""Splits documents into pages, reads each page, and assembles each document.

Usage: pipeline.py split|read|assemble
"""

import sys
from pathlib import Path

from federation import DeadLetter, Job, serve


def split(job: Job) -> None:
    # A form feed ends each page, as in the output of `pdftotext`.
    text = Path(job.payload["path"]).read_text(encoding="utf-8-sig")
    texts = text.removesuffix("\f").split("\f") if text else []
    pages = ({"number": number, "text": text} for number, text in enumerate(texts, 1))
    job.fan_out("docs.read", pages, then="docs.assemble", despite_failures=True)


def read(job: Job) -> None:
    # This stands for a call to a model, which is paid for even if it fails.
    job.add_cost(0.25)
    words = job.payload["text"].split()
    if not words:
        raise DeadLetter(f"page {job.payload['number']} is blank")
    job.set_result(" ".join(words))


def assemble(job: Job) -> None:
    pages = [page.result or f"[{page.error or page.state}]" for page in job.children()]
    Path(job.payload["path"] + ".out").write_text("\n".join(pages), encoding="utf-8")
    job.set_result({"pages": len(pages), "unread": len(job.failures())})


if __name__ == "__main__":
    serve({"split": split, "read": read, "assemble": assemble}[sys.argv[1]])
