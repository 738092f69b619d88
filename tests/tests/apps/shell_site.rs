//! A site that uses only `fedctl`, shell handlers and the SQL interface, as a user would.
//! So `FEDERATION_TEST_PROGRAMS` can run its tests against another build.

use federation_tests::*;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Row};

pub const PAGES: &str = "drill.pages";
pub const LAST: &str = "drill.last";

pub struct ShellSite {
    pub site: Site,
    pub database: Database,
}

impl ShellSite {
    /// It has the drill's queue, [`PAGES`] and [`LAST`].
    pub async fn new() -> Self {
        Self::on(Broker::shared()).await
    }

    pub async fn on(broker: &Broker) -> Self {
        let database = Database::shared().await;
        let site = Site::on(broker, Queues::Quorum, &[QUEUE, PAGES, LAST]).await;
        let path = format!("{}:/usr/bin:/bin", binary("fedctl").parent().unwrap().display());
        let site = site.with("FEDERATION_DATABASE_URL", &database.url()).with("PATH", &path);
        site.fedctl("migrate").await.exits(0);
        Self { site, database }
    }

    /// Submits one record for each line to batch `b`.
    pub async fn submit(&self, lines: impl IntoIterator<Item: ToString>, flags: &str) -> Ran {
        let lines: Vec<_> = lines.into_iter().map(|line| line.to_string()).collect();
        self.site.write("jobs.jsonl", lines.join("\n"));
        self.site.fedctl(&format!("batch submit b {QUEUE} jobs.jsonl {flags}")).await.exits(0)
    }

    /// Starts a worker whose script has its payload in `$job`. `arguments` starts with the queue.
    pub fn work(&self, arguments: &str, script: &str) -> Process {
        work(&self.site, arguments, script)
    }

    /// The payloads that the workers of `queue` have started, in order.
    pub fn ran(&self, queue: &str) -> Vec<String> {
        self.lines(queue)
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.site.path(file)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    pub async fn until_ran(&self, queue: &str, runs: usize) {
        until(&format!("{queue} has had {runs} runs"), async || self.ran(queue).len() >= runs)
            .await;
    }

    pub fn raise(&self, flag: &str) {
        self.site.write(flag, "");
    }

    pub async fn status(&self) -> Value {
        self.site.fedctl("batch status b --json").await.exits(0).json()
    }

    pub async fn wait(&self, code: i32) -> Value {
        self.site.fedctl("batch wait b --json").await.exits(code).json()
    }

    /// The value of an SQL expression, as text.
    pub async fn select(&self, expression: &str) -> String {
        let select =
            sqlx::query(AssertSqlSafe(format!("SELECT coalesce(({expression})::text, '')")));
        select.fetch_one(&mut self.database.connect().await).await.unwrap().get(0)
    }

    /// `arguments` are those of `federation.enqueue` after the queue.
    pub async fn enqueue(&self, arguments: &str) -> String {
        self.select(&format!("federation.enqueue('{QUEUE}', {arguments})")).await
    }

    pub async fn until_count(&self, condition: &str, jobs: usize) {
        let count = format!("SELECT count(*) FROM federation.job_status WHERE {condition}");
        until(&format!("{jobs} jobs have {condition}"), async || {
            self.select(&count).await == jobs.to_string()
        })
        .await;
    }
}

pub fn work(site: &Site, arguments: &str, script: &str) -> Process {
    let queue = arguments.split(' ').next().unwrap();
    let script = format!(
        r#"read -r job; echo "$job" >> {queue}
           await() {{ until [ -e "$1" ]; do [ -d "$PWD" ] || exit; sleep 0.05; done; }}
           {script}"#
    );
    Process::start(site.command(&format!("fedctl work {arguments} -- sh -c")).arg(script))
}
