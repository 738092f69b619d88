"""The worker of the client's tests."""

import os
import time
from pathlib import Path

from federation import App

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
    return job.payload


@app.handler("tests.plain", max_attempts=1)
def plain(job):
    Path(job.id).touch()
    return 1 / job.payload


app.serve()
