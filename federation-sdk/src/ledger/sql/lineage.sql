-- The batch that batch $1 reruns, and those that rerun it.
SELECT rerun_of, ARRAY(SELECT name FROM federation.batches WHERE rerun_of = b.name AND id > b.id ORDER BY id) AS reruns
FROM federation.batches b WHERE id = $1
