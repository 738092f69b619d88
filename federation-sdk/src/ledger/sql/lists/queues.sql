SELECT queue FROM federation.queues
