//! A broker as a provider runs it: stock timeouts that its users cannot change,
//! client certificates, and Prometheus metrics.

use std::sync::LazyLock;

use federation_sdk::internal::dev::{Identity, Setup, free_port};
use federation_tests::*;
use lapin::BasicProperties;
use reqwest::Method;
use serde_json::{Value, json};

struct Managed {
    broker: Broker,
    amqps_port: u16,
    https_port: u16,
    metrics_port: u16,
    certificates: Certificates,
}

fn make_certificates() -> Certificates {
    let certificates = Certificates::generate();
    for (name, user) in [("client", "federation"), ("no-user", "nobody")] {
        certificates.sign(&format!("-subj /CN={user} -keyout {name}.key -out {name}.pem"));
    }
    let other = Certificates::generate();
    for (from, to) in [("cert.pem", "untrusted.pem"), ("key.pem", "untrusted.key")] {
        std::fs::copy(other.path(from), certificates.path(to)).unwrap();
    }
    certificates
}

static MANAGED: LazyLock<Managed> = LazyLock::new(|| {
    let [amqps_port, https_port, metrics_port] = [(); 3].map(|()| free_port().unwrap());
    let certificates = make_certificates();
    let [ca, certificate, key] =
        ["ca.pem", "cert.pem", "key.pem"].map(|name| certificates.path(name).display().to_string());
    let mut conf = format!(
        "heartbeat = 60
         consumer_timeout = 1800000
         listeners.ssl.default = 127.0.0.1:{amqps_port}
         management.ssl.ip = 127.0.0.1
         management.ssl.port = {https_port}
         prometheus.tcp.ip = 127.0.0.1
         prometheus.tcp.port = {metrics_port}
         auth_mechanisms.1 = PLAIN
         auth_mechanisms.2 = EXTERNAL
         ssl_cert_login_from = common_name"
    );
    for listener in ["ssl_options", "management.ssl"] {
        conf += &format!(
            "
            {listener}.cacertfile = {ca}
            {listener}.certfile = {certificate}
            {listener}.keyfile = {key}
            {listener}.verify = verify_peer
            {listener}.fail_if_no_peer_cert = true"
        );
    }
    let setup = Setup {
        conf: conf.lines().map(|line| line.trim().to_owned()).collect(),
        plugins: vec!["rabbitmq_auth_mechanism_ssl", "rabbitmq_prometheus"],
        ..Setup::default()
    };
    let broker = Broker::start(Identity::new().unwrap(), setup);
    Managed { broker, amqps_port, https_port, metrics_port, certificates }
});

async fn site() -> Site {
    Site::on(&MANAGED.broker, Queues::Quorum, &[QUEUE]).await
}

fn certificate_file(name: &str) -> String {
    MANAGED.certificates.path(name).display().to_string()
}

async fn tls_site() -> Site {
    let site = site().await;
    site.with("AMQP_URL", &site.url(MANAGED.amqps_port).replace("amqp:", "amqps:"))
        .with("AMQP_MANAGEMENT_URL", &format!("https://127.0.0.1:{}", MANAGED.https_port))
        .with("AMQP_CA_FILE", &certificate_file("ca.pem"))
}

fn presenting(site: &Site, name: &str) -> Site {
    site.with("AMQP_CERT_FILE", &certificate_file(&format!("{name}.pem")))
        .with("AMQP_KEY_FILE", &certificate_file(&format!("{name}.key")))
}

/// A field of the first object at `path` that has it, once the statistics are in.
async fn reported(site: &Site, path: &str, field: &str) -> Value {
    let mut found = Value::Null;
    until(&format!("{path} has {field}"), async || {
        found = site.get(path).await[0][field].clone();
        !found.is_null()
    })
    .await;
    found
}

#[tokio::test]
async fn a_connection_has_a_heartbeat_of_600_s_though_the_broker_offers_60() {
    let site = site().await;
    let _worker = site.start("drill-worker");
    assert_eq!(reported(&site, "vhosts/{}/connections", "timeout").await, 600);
}

/// The severity of what `doctor` says about the consumer timeout.
async fn timeout_findings(site: &Site) -> Vec<Value> {
    let report = site.fedctl("doctor --file definitions.json --json").await.json();
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|it| it["fault"].to_string().contains("consumer_timeout"));
    findings.map(|it| it["severity"].clone()).collect()
}

#[tokio::test]
async fn apply_raises_the_consumer_timeout_where_it_can_and_doctor_reports_the_rest() {
    if MANAGED.broker.version().await < [3, 12] {
        return assert_eq!(timeout_findings(&site().await).await, ["note"]);
    }
    for kind in [Queues::Classic, Queues::Quorum] {
        let site = Site::on(&MANAGED.broker, kind, &[QUEUE]).await;
        let _worker = site.work(site.drill());
        assert_eq!(reported(&site, "consumers/{}", "consumer_timeout").await, 86_400_000);
        assert_eq!(timeout_findings(&site).await, [""; 0]);
        site.set_policy(QUEUE, json!({"overflow": "reject-publish"})).await;
        assert_eq!(timeout_findings(&site).await, ["problem"]);
    }
    let site = site().await;
    let mut longer = site.get("policies/{}/federation-quorum").await;
    longer["definition"]["consumer-timeout"] = 259_200_000.into();
    site.api(Method::PUT, "policies/{}/federation-quorum", longer).await;
    assert_has(&site.apply().await.stdout, "Made 0 changes");
}

#[tokio::test]
async fn a_client_certificate_works_with_a_password_and_in_place_of_one() {
    for (password, mechanism) in [(tls_site().await.password(), "PLAIN"), ("", "EXTERNAL")] {
        let with_password = presenting(&tls_site().await, "client");
        let site = with_password.with("RABBITMQ_PASSWORD", password);
        site.write("job.jsonl", json!(Act::Succeed).to_string());
        site.fedctl("publish drill.jobs job.jsonl").await.exits(0);
        let _worker = site.start("drill-worker");
        site.journal.until(Mark::Done, 1).await;
        assert_eq!(reported(&site, "vhosts/{}/connections", "auth_mechanism").await, mechanism);

        let both =
            ["client.key", "client.pem"].map(|it| std::fs::read(certificate_file(it)).unwrap());
        site.write("both.pem", both.concat());
        let one_file = with_password.with("AMQP_CERT_FILE", "both.pem").with("AMQP_KEY_FILE", "");
        one_file.fedctl("doctor --file definitions.json").await.exits(0);
    }
}

#[tokio::test]
async fn each_fault_of_a_client_certificate_is_named() {
    let site = tls_site().await;
    let client = presenting(&site, "client");
    for (site, cause) in [
        (site.clone(), "requires a client certificate"),
        (presenting(&site, "untrusted"), "trusts the certificate in AMQP_CERT_FILE"),
        (presenting(&site, "no-user").with("RABBITMQ_PASSWORD", ""), "login by certificate"),
        (presenting(&site, "absent"), "cannot read AMQP_CERT_FILE"),
        (client.with("AMQP_KEY_FILE", ""), "no private key"),
        (client.with("AMQP_KEY_FILE", &certificate_file("ca.key")), "is the key of AMQP_CERT_FILE"),
        (client.with("AMQP_CA_FILE", ""), "set AMQP_CA_FILE"),
    ] {
        assert_has(&site.fedctl("dlq list drill").await.exits(1).stderr, cause);
    }
    let unknown_authority = client.with("AMQP_CA_FILE", "").fedctl("doctor").await;
    assert_has(&unknown_authority.exits(1).stderr, "set AMQP_CA_FILE");
}

#[tokio::test]
async fn a_job_that_expires_shows_in_the_metric_that_the_dlq_alert_reads() {
    const METRIC: &str = "rabbitmq_detailed_queue_messages";
    const PATH: &str = "/metrics/detailed?family=queue_coarse_metrics";
    let rules = std::fs::read_to_string(project_file("definitions/prometheus-alerts.yml")).unwrap();
    assert!(rules.contains(METRIC) && rules.contains(PATH));
    let site = site().await;
    let fleeting = BasicProperties::default().with_expiration("1".into());
    site.inject(QUEUE, [(crate::envelope(Act::Succeed).1, fleeting)]).await;
    let url = format!("http://127.0.0.1:{}{PATH}", MANAGED.metrics_port);
    let series = format!("{METRIC}{{vhost=\"{}\",queue=\"drill.dlq\"}} 1\n", site.vhost);
    until("it is scraped", async || {
        http().get(&url).send().await.unwrap().text().await.unwrap().contains(&series)
    })
    .await;
}
