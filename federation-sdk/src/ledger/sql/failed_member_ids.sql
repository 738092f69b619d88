-- What last step $2 of batch $1 runs without. One that is pending has been replayed since the step started.
SELECT ARRAY(SELECT id FROM federation.nested_members($1, $2) WHERE state <> 'waiting' ORDER BY seq)
