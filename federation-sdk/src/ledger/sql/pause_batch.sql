-- An order replaces a pause at a limit, so that raising the limit does not lift it.
UPDATE federation.batches SET paused = 'requested' WHERE id = $1
