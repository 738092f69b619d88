//! Makes the schema, and gives a producer's role what it needs of it. `specs/sql.md` lists that.

use sqlx::{AssertSqlSafe, query};

use super::{Database, Statements};
use crate::error::{Error, ErrorKind};

const GRANTS: [&str; 4] = [
    "USAGE ON SCHEMA federation",
    "EXECUTE ON FUNCTION federation.enqueue",
    "EXECUTE ON FUNCTION federation.runnable",
    "SELECT ON federation.job_status",
];

/// Brings the schema up to date, and returns its version. Then it lets all of `roles`
/// enqueue jobs and look them up, or none of them.
pub(crate) async fn migrate(database: &Database, roles: &[String]) -> Result<u32, Error> {
    // A pool migrates on its first use.
    let transaction = database.begin().await?;
    for role in roles {
        let find = query("SELECT quote_ident(rolname) FROM pg_roles WHERE rolname::text = $1");
        let Some((quoted,)) = transaction.optional::<(String,)>(find.bind(role)).await? else {
            let text = format!("there is no role {role:?} in Postgres: make it with CREATE ROLE");
            return Err(Error::new(ErrorKind::NotFound, text));
        };
        for grant in GRANTS {
            transaction.execute(query(AssertSqlSafe(format!("GRANT {grant} TO {quoted}")))).await?;
        }
        // Postgres only warns when a role grants what it may use but not pass on.
        if transaction
            .one::<(bool,)>(
                query(
                    "SELECT has_schema_privilege($1::name, 'federation', 'USAGE')
                AND has_function_privilege($1::name, 'federation.enqueue'::regproc, 'EXECUTE')
                AND has_table_privilege($1::name, 'federation.job_status', 'SELECT')",
                )
                .bind(role),
            )
            .await?
            != (true,)
        {
            let text = format!("cannot grant to {role:?}: connect as the owner of the schema");
            return Err(Error::new(ErrorKind::Database, text));
        }
    }
    let (version,): (i32,) =
        transaction.one(query("SELECT max(version) FROM federation.migrations")).await?;
    transaction.commit().await.map(|()| version.unsigned_abs())
}
