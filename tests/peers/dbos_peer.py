"""DBOS for the benchmark: `JOBS STEPS AT_ONCE`. It prints its steps or else jobs a second."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

jobs, steps, at_once = map(int, sys.argv[1:])
url = os.environ["FEDERATION_DATABASE_URL"].replace("postgres://", "postgresql://")
DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})


@DBOS.step()
def call(number: int) -> str:
    return "x" * 200


@DBOS.workflow()
def job(_: int) -> None:
    for number in range(steps):
        call(number)


DBOS.launch()
job(0)
began = time.monotonic()
with ThreadPoolExecutor(at_once) as pool:
    list(pool.map(job, range(jobs)))
print(jobs * max(steps, 1) / (time.monotonic() - began))
DBOS.destroy()
