-- The transactions that slow the ledger, or soon will. Postgres shows when another role's began
-- only to a member of pg_read_all_stats.
SELECT name, age::bigint AS transactions, date_part('epoch', now() - since) AS open_for FROM federation.open_transactions
WHERE since < now() - interval '5 min' AND age > 0
   OR age > CASE WHEN since < now() - interval '2 s' OR EXISTS (
        SELECT FROM federation.queues WHERE shortcuts IS NOT NULL AND ran_at > now() - interval '1 min'
      ) THEN 300 ELSE 1000000 END
ORDER BY age DESC LIMIT 5
