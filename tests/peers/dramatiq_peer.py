"""Dramatiq for the benchmark: `publish KIND COUNT`, or `work KIND [AT_ONCE]`."""
import os, sys, threading

at_once = (sys.argv[3:] or ["1"])[0]
os.environ["dramatiq_queue_prefetch"] = at_once

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker


class Broker(RabbitmqBroker):
    def _declare_queue(self, queue_name):
        """It uses the queue that every contender uses, as that stands."""


dramatiq.set_broker(Broker(url=os.environ["AMQP_URL"], confirm_delivery=True, middleware=[]))


@dramatiq.actor(queue_name=os.environ["QUEUE"])
def nothing(text):
    pass


if sys.argv[1] == "publish":
    for _ in range(int(sys.argv[3])):
        nothing.send("x" * 300)
else:
    dramatiq.Worker(dramatiq.get_broker(), worker_threads=int(at_once)).start()
    threading.Event().wait()
