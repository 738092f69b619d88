"""Splits a text file into paragraphs, and publishes a job for each."""

import re
from pathlib import Path

from federation import DeadLetter, Job, Snooze, serve


def split(job: Job) -> None:
    path = Path(job.payload["path"])
    if not path.is_file():
        raise DeadLetter(f"there is no file {path}")
    paragraphs = re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig").strip())
    for index in range(job.load_checkpoint() or 0, len(paragraphs)):
        if job.is_stopping() and job.keeps_checkpoints:
            raise Snooze
        job.publish("texts.count", {"text": paragraphs[index]}, key=f"{job.id}/{index}")
        job.save_checkpoint(index + 1)


if __name__ == "__main__":
    # Whatever is slow to load, such as a model, belongs here: it is loaded once for each slot.
    serve(split)
