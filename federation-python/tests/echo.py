"""The worker of the client's tests."""

import asyncio
import os
import sys
import time
from pathlib import Path

from federation import App, current_step

app = App()


@app.handler("tests.echo", slots=4, max_attempts=1, timeout=3)
def echo(job):
    match job.payload:
        case "fail":
            raise ValueError("no such page")
        case "wait":
            return job.wait_for("review")
        case "hang":
            time.sleep(600)
        case "pid":
            return os.getpid()
        case "exit":
            return job.step("a", exit_in_task)
        case "pay":
            return job.step("a", pay_in_thread)
    return job.payload


async def exit_in_task():
    async def leave():
        sys.exit(2)

    await asyncio.gather(leave())


async def pay_in_thread():
    await asyncio.get_running_loop().run_in_executor(None, lambda: current_step().add_cost(1))


@app.handler("tests.plain", max_attempts=1)
def plain(job):
    Path(job.id).touch()
    return 1 / job.payload


app.serve()
