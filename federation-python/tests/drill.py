"""The drill of tests/src/drill.rs, for the conformance suite and the chaos run: SLOTS [QUEUE]."""

import asyncio
import json
import logging
import os
import sys
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

from federation import (
    App,
    DeadLetter,
    JobError,
    Snooze,
    Throttled,
    Unavailable,
    current_step,
    micro_batch,
)

QUEUE = "drill.jobs"
snoozes = Counter()


def note(mark, job, **more):
    seconds, nanos = divmod(time.time_ns(), 10**9)
    at = {"secs_since_epoch": seconds, "nanos_since_epoch": nanos}
    line = {"mark": mark, "id": job.id, "attempt": job.attempt, "at": at, **more}
    with open("journal", "a") as journal:
        journal.write(f"\n{json.dumps({**line, 'parent': job.envelope.get('parent_id')})}\n")


@micro_batch(max_size=4, linger=60)
async def shout(texts):
    current_step().add_cost(1)
    if "bad" in texts:
        raise DeadLetter("a bad item")
    return [f"{text.upper()}/{len(texts)}" for text in texts]


async def ask(job, given, _input):
    step, call = current_step(), vars(given)
    request = {"job": job.id, "step": call["name"], "units": call["units"]}
    reader, writer = await asyncio.open_connection("127.0.0.1", call["port"])
    writer.write(json.dumps({**request, "idempotency_key": step.idempotency_key}).encode() + b"\n")
    receipt = (await reader.readline()).decode().strip()
    writer.close()
    if receipt.startswith("429 "):
        raise Throttled("HTTP 429", wait=int(receipt[4:]) / 1000)
    step.add_cost(0.001)
    step.add_usage("output_tokens", 10)
    await perform(job, call["meanwhile"])
    return receipt + " " * call["bytes"]


async def perform(job, act):
    kind, it = (act, None) if isinstance(act, str) else next(iter(act.items()))
    match kind:
        case "succeed":
            pass
        case "sleep":
            await asyncio.sleep(it / 1000)
        case "block":
            time.sleep(it / 1000)
        case "await_flag":
            while not os.path.exists(it):
                await asyncio.sleep(0.02)
        case "await_cancel":
            await asyncio.Event().wait()
        case "fail":
            raise OSError(it)
        case "fail_once":
            if job.attempt == 1:
                raise JobError("the first attempt fails")
        case "retry_after":
            if job.attempt <= len(it):
                raise JobError("not yet", wait=it[job.attempt - 1] / 1000)
        case "snooze":
            snoozes[job.id] += 1
            if snoozes[job.id] <= it["times"]:
                raise Snooze(wait=it["wait"] / 1000)
        case "unavailable_until_flag":
            if not os.path.exists(it):
                raise Unavailable(it)
        case "reject":
            raise DeadLetter(it)
        case "panic":
            raise DeadLetter("the drill panics")
        case "abort":
            os.abort()
        case "follow_up":
            await job.publish(it["queue"], it["act"])
        case "count_to":
            count = (await job.load_checkpoint() or 0) + 1
            await job.save_checkpoint(count)
            if count < it:
                raise JobError(f"at {count}")
        case "set_result":
            job.set_result(it)
        case "add_cost":
            job.add_cost(it)
        case "show_progress":
            job.progress(*it)
        case "join":
            last = {"payload": it["last_step"], "despite_failures": it["despite_failures"]}
            await job.fan_out(QUEUE, it["children"], then=QUEUE, **last)
        case "collect":
            failed = [child.state for child in await job.failures()]
            job.set_result({"results": await job.results(), "failed": failed})
        case "step":
            options = {name: it[name] for name in ("limit", "limit_key", "units", "estimate")}
            options["cache_for"] = it["cache_ms"] and it["cache_ms"] / 1000
            value = await job.step(
                it["name"], partial(ask, job, SimpleNamespace(**it)), it["input"], **options
            )
            note("Stepped", job, step={"name": it["name"], "receipt": value.strip()})
        case "shout":
            job.set_result(await job.step("shout", shout, it))
        case "nap":
            await job.sleep("nap", it / 1000)
        case "wait_for":
            try:
                job.set_result(
                    await job.wait_for(it["signal"], it["timeout"] and it["timeout"] / 1000)
                )
            except TimeoutError:
                job.set_result("timed out")
        case "log":
            logging.getLogger("drill").warning("%s", it)
        case "together":
            async with asyncio.TaskGroup() as group:
                for inner in it:
                    group.create_task(perform(job, inner))
        case "all":
            for inner in it:
                await perform(job, inner)
        case _:
            raise DeadLetter(f"this drill cannot {kind}")


async def drill(job, act: str | dict):
    note("Started", job)
    await perform(job, act)
    note("Done", job)


app = App()
policy = {
    "max_attempts": int(os.environ.get("DRILL_ATTEMPTS", "3")),
    "backoff": 0.02,
    "timeout": int(os.environ.get("DRILL_TIMEOUT_MS", "3600000")) / 1000,
}
app.handler(QUEUE, slots=int(sys.argv[1]), **policy)(drill)
for queue in sys.argv[2:]:
    app.handler(queue, **policy)(drill)
app.serve()
