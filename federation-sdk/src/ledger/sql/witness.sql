-- Job $2 of batch $1 as a witness. If it is gone already, it stays the newest.
SELECT $2::uuid AS id, coalesce((SELECT payload_epoch FROM federation.jobs WHERE (batch_id, id) = ($1, $2)), federation.next_epoch(0)) AS payload_epoch
