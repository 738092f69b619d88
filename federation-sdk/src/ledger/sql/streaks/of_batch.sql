-- The streaks of batch $1, each with the error of its latest failure.
SELECT queue, failures::float8, patience::float8, (SELECT error FROM federation.jobs WHERE (batch_id, id) = ($1, job)) AS error
FROM federation.streaks WHERE batch_id = $1
