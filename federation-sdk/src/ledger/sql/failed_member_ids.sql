SELECT ARRAY(SELECT id FROM federation.nested_members($1, $2) WHERE state IN ('dead', 'cancelled') ORDER BY seq)
