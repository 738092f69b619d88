UPDATE federation.cached_steps SET turn_until = now() + make_interval(secs => $3) WHERE digest = $1 AND turn = $2
