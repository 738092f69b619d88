"""Celery for the benchmark: `publish KIND COUNT` prints its rate, and `work KIND [AT_ONCE]` consumes."""
import os, sys, time

from celery import Celery
from kombu import Exchange, Queue

action, kind, queue = sys.argv[1], sys.argv[2], os.environ["QUEUE"]
app = Celery(broker=os.environ["AMQP_URL"])
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    task_default_queue=queue,
    task_queues=[Queue(queue, Exchange("federation.work", no_declare=True), queue,
                       queue_arguments={"x-queue-type": kind}, no_declare=True)],
    broker_transport_options={"confirm_publish": True},
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
)


@app.task(name="nothing")
def nothing(text):
    pass


if action == "publish":
    count = int(sys.argv[3])
    with app.producer_or_acquire() as producer:
        nothing.apply_async(["x" * 370], producer=producer)  # connects
        began = time.perf_counter()
        for _ in range(count - 1):
            nothing.apply_async(["x" * 370], producer=producer)
        print((count - 1) / (time.perf_counter() - began))
else:
    # The prefork pool: the solo pool is several times slower with late acks.
    at_once = (sys.argv[3:] or ["1"])[0]
    app.worker_main(f"worker -c {at_once} -l error --without-gossip --without-mingle --without-heartbeat".split())
