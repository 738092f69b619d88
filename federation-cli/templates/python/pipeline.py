"""Summarises each note and gives it a topic, and pays for each call once."""

import asyncio
from dataclasses import dataclass

from federation import App, AsyncJob, DeadLetter, current_step

SUMMARY_PROMPT = "Summarise in 5 words"
TOPIC_PROMPT = "Name the topic in 1 word"

app = App()


@dataclass
class Note:
    text: str


async def ask(prompt: str, text: str) -> str:
    """Stands in for a paid model. Put your provider's call here."""
    await asyncio.sleep(0.1)
    words = text.split()
    current_step().add_cost(len(words) / 10_000)
    current_step().add_usage("input_tokens", len(words))
    wanted = next((int(word) for word in prompt.split() if word.isdigit()), 1)
    return " ".join(words[:wanted])


@app.handler("NAME.jobs", slots=20)
async def read(job: AsyncJob[Note]) -> dict[str, str]:
    text = job.payload.text
    if not text.strip():
        raise DeadLetter("the note is blank")
    summary = await job.step("summary", ask, SUMMARY_PROMPT, text, limit="llm", estimate=0.01)
    topic = await job.step("topic", ask, TOPIC_PROMPT, text, limit="llm", estimate=0.01)
    return {"summary": summary, "topic": topic}


if __name__ == "__main__":
    app.serve()
