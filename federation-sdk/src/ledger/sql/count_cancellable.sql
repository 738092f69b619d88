SELECT count(*) FROM federation.batches b, LATERAL federation.tree(b.id, $1) AS j
WHERE b.name = coalesce($2, b.name) AND is_open
  AND NOT federation.is_under_cancel(b.id, $1, (SELECT coalesce(root, id) FROM federation.jobs WHERE (batch_id, id) = (b.id, $1)))
