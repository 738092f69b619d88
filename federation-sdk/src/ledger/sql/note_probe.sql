UPDATE federation.queues SET probed_at = now() WHERE queue = $1
