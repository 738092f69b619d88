"""Asks any server with the OpenAI chat API, and reports what the answer cost."""

import json
import math
import os
import time
from contextlib import suppress
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from federation import DeadLetter, JobError, Throttled, Unavailable, current_step

URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1").rstrip("/")
MODEL = os.environ.get("LLM_MODEL", "local")
# For a million tokens.
INPUT_PRICE = float(os.environ.get("LLM_INPUT_PRICE", "2"))
OUTPUT_PRICE = float(os.environ.get("LLM_OUTPUT_PRICE", "8"))

MAX_ANSWER_TOKENS = 24
# What a server's chat template may add to the messages.
TEMPLATE_TOKENS = 60


def price(input_tokens: int, output_tokens: int) -> float:
    return round((input_tokens * INPUT_PRICE + output_tokens * OUTPUT_PRICE) / 1e6, 12)


def likely_tokens(text: str) -> int:
    return len(text) // 4 + TEMPLATE_TOKENS + MAX_ANSWER_TOKENS


def highest_price(text: str) -> float:
    """A token has at least one byte, so no call costs more."""
    return price(len(text.encode()) + TEMPLATE_TOKENS, MAX_ANSWER_TOKENS)


def ask(model: str, question: str) -> str:
    body = {
        "model": model,
        "messages": [{"role": "user", "content": question}],
        "max_completion_tokens": MAX_ANSWER_TOKENS,
        "temperature": 0,
    }
    request = Request(f"{URL}/chat/completions", json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    if key := os.environ.get("OPENAI_API_KEY"):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urlopen(request, timeout=300) as response:
            reply = json.load(response)
    except HTTPError as refusal:
        raise verdict(refusal) from None
    except OSError as error:
        raise Unavailable(f"the model's server does not answer: {error}") from None

    # Some servers leave the usage out, and the call must still count.
    usage, step = reply.get("usage") or {}, current_step()
    asked = usage.get("prompt_tokens", likely_tokens(question) - MAX_ANSWER_TOKENS)
    answered = usage.get("completion_tokens", MAX_ANSWER_TOKENS)
    step.add_cost(price(asked, answered))
    step.add_usage("input_tokens", asked)
    step.add_usage("output_tokens", answered)
    step.set_units(asked + answered)
    message = reply["choices"][0]["message"]
    if message.get("content") is None:
        raise DeadLetter(f"the model gave no answer: {message.get('refusal')}")
    return " ".join(message["content"].split())


def verdict(refusal: HTTPError) -> JobError:
    error: Any = {}
    with refusal, suppress(ValueError, KeyError, TypeError):
        error = dict(json.load(refusal)["error"])
    cause = f"HTTP {refusal.code}: {error.get('message', refusal.reason)}"
    wait = retry_after(refusal.headers)
    match refusal.code:
        # The server's words may quote the key.
        case 401:
            return Unavailable("HTTP 401: the server does not take OPENAI_API_KEY")
        case 429 if error.get("code") != "insufficient_quota":
            return Throttled(cause, wait=wait)
        # Every job would fail alike until somebody mends the account or the server.
        case 403 | 404 | 429 | 502 | 503:
            return Unavailable(cause, wait=wait)
        case 400 | 413 | 422:
            return DeadLetter(cause)
    return JobError(cause, wait=wait)


def retry_after(headers: Message) -> float | None:
    """The header has seconds or a date."""
    text = headers.get("Retry-After", "")
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else None
    with suppress(ValueError):
        return parsedate_to_datetime(text).timestamp() - time.time()
    return None
