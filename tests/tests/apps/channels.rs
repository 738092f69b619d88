//! Connections that open very many short-lived channels.

use federation_sdk::internal::Counter;
use federation_tests::*;

/// RabbitMQ's default `channel_max`, after which lapin uses a channel's number again.
const CHANNEL_MAX: usize = 2047;

#[tokio::test]
async fn a_channel_that_the_broker_closed_does_not_fail_the_next_one_with_its_number() {
    let site = Site::new().await;
    let counter = Counter::connect(&site.config()).await.unwrap();
    assert_eq!(counter.count("drill.missing").await.unwrap(), None);
    let count_many = async || {
        for _ in 0..=CHANNEL_MAX / 16 {
            assert_eq!(counter.count(QUEUE).await.unwrap(), Some((0, 0)));
        }
    };
    futures_util::future::join_all([(); 16].map(|()| count_many())).await;
}
