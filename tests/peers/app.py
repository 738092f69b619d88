"""The Python package for the benchmark: `plain`, `async`, or `slow` for jobs of 5 s."""

import asyncio
import sys

from federation import App


def plain(job):
    pass


async def awaited(job):
    pass


async def slow(job):
    await asyncio.sleep(5)
    print("done")


app = App()
app.handler("drill.jobs")({"plain": plain, "async": awaited, "slow": slow}[sys.argv[1]])
app.serve()
