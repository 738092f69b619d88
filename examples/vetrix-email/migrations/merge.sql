-- Moves emails and settings into `public` from a second copy of the tables.
--
-- Release 0.1.0 makes its tables in the first schema of the search path. When a schema
-- with the role's name appears, as the ledger's `federation` does, it makes a second
-- copy there, which hides the first.
DO $$
DECLARE
    copy name;
BEGIN
    -- Tables with another owner belong to another installation.
    FOR copy IN
        SELECT schemaname FROM pg_tables
        WHERE tablename = 'email_deliveries' AND schemaname IN ('federation', current_user)
          AND schemaname <> 'public' AND pg_has_role(tableowner, 'USAGE')
          AND tableowner = (SELECT tableowner FROM pg_tables
                            WHERE (schemaname, tablename) = ('public', 'email_deliveries'))
    LOOP
        EXECUTE format($merge$
            LOCK TABLE %1$I.email_deliveries, %1$I.app_settings;

            -- If an email was copied by hand, its newer row wins, unless the older one was sent.
            DELETE FROM public.email_deliveries
            WHERE status <> 'sent' AND id IN (SELECT id FROM %1$I.email_deliveries);
            INSERT INTO public.email_deliveries SELECT * FROM %1$I.email_deliveries
            ON CONFLICT (id) DO NOTHING;

            -- The copy's settings were the ones in effect, so they win. The others stay on record.
            INSERT INTO public.app_settings
                SELECT 'superseded.' || key, older.value
                FROM public.app_settings AS older JOIN %1$I.app_settings AS newer USING (key)
                WHERE older.value <> newer.value
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;
            INSERT INTO public.app_settings SELECT key, value FROM %1$I.app_settings
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;

            -- The copy's _sqlx_migrations stays, so that release 0.1.0 does not make the copy again.
            DROP TABLE IF EXISTS %1$I.email_deliveries, %1$I.app_settings, %1$I.email_outage;
        $merge$, copy);
    END LOOP;
END $$;
