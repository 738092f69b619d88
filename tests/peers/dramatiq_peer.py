"""Dramatiq for the benchmark: `publish KIND COUNT`, or `work KIND`."""
import os, sys, threading

os.environ["dramatiq_queue_prefetch"] = "1"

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
    dramatiq.Worker(dramatiq.get_broker(), worker_threads=1).start()
    threading.Event().wait()
