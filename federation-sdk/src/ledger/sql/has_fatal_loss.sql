-- Whether a job of queue $1 would be dead of one more loss, with a limit of $2.
SELECT EXISTS (SELECT FROM federation.jobs WHERE state = 'queued' AND queue = $1 AND losses + 1 >= $2)
