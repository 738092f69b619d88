-- Locks job $2 of batch $1, which job $3 has just asked for as its follow-up.
SELECT public_state AS state, body,
       parent IS NOT DISTINCT FROM $3 AND seq > (SELECT seq FROM federation.jobs WHERE (batch_id, id) = ($1, $3)) IS TRUE AS is_own,
       EXISTS (SELECT FROM federation.shared_follow_ups WHERE (batch_id, asker, id) = ($1, $3, $2)) AS is_shared,
       EXISTS (SELECT FROM federation.events WHERE (batch_id, id) = ($1, $3) AND what = 'edited' AND at > greatest(
           b.created_at, (SELECT max(at) FROM federation.events WHERE (batch_id, id) = ($1, $2) AND what = 'edited')
       )) AS is_asker_edited,
       EXISTS (SELECT FROM federation.job_states
               WHERE batch_id = $1 AND id = CASE j.state WHEN 'done' THEN j.parent ELSE j.join_id END
                 AND public_state IN ('pending', 'running')) AS is_needed
FROM (SELECT * FROM federation.job_states WHERE (batch_id, id) = ($1, $2) FOR UPDATE) AS j,
     LATERAL (SELECT * FROM federation.job_bodies WHERE (batch_id, id) = ($1, $2) LIMIT 1) AS b
