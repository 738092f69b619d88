-- A run that resumes from the checkpoint which is about to be saved need not ask for these joins again.
UPDATE federation.jobs SET is_checkpointed = true WHERE batch_id = $1 AND id = ANY($2)
