-- Locks last step $2 of batch $1, and voids any verdict that is being made for it.
UPDATE federation.jobs SET epoch = epoch + (state = 'waiting')::int WHERE (batch_id, id) = ($1, $2)
RETURNING state, awaits_parent, is_withdrawn, is_checkpointed, ARRAY(
    SELECT id FROM federation.jobs WHERE (batch_id, parent) = ($1, $3) AND join_id = $2 AND NOT is_withdrawn ORDER BY position
) AS children
