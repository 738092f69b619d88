SELECT EXISTS (SELECT FROM federation.jobs WHERE queue = $1 AND state = 'dead' AND needs_copy)
