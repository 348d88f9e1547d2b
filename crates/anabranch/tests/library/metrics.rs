//! What a scrape says.

use std::future::pending;
use std::time::Duration;

use anabranch::{Client, ErrorKind};
use anabranch_testkit::{Seen, assert_fails, key_of, publish};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::filled;

#[tokio::test(start_paused = true)]
async fn the_series_agree_with_what_happened() {
    let ((stream, process), never) = (filled(1, 100).await, CancellationToken::new());
    stream.producer().await.unwrap().send(vec![0; 1 << 20], &0).await.unwrap_err();
    let even = stream.group("g").filter(|number| **number % 2 == 0);
    let member = even.for_each(Seen::default().blocking_at(90, &never)).spawn();
    sleep(Duration::from_millis(10_500)).await;

    let bytes: usize = (0..100).map(|value| key_of(value).len() + value.to_string().len()).sum();
    let on_disk = stream.describe().await.unwrap().partitions()[0].bytes().unwrap();
    let of =
        |name: &str, label| process.metric(&format!("anabranch_{name}"), &[stream.name(), label]);
    for (name, label, value) in [
        ("published_events_total", "partition=\"0\"", 100.0),
        ("published_bytes_total", "partition=\"0\"", bytes as f64),
        ("publish_errors_total", "partition=\"0\"", 1.0),
        ("log_bytes", "partition=\"0\"", on_disk as f64),
        ("processed_events_total", "outcome=\"ok\"", 45.0),
        ("processed_events_total", "outcome=\"filtered\"", 45.0),
        ("in_flight_events", "group=\"g\"", 1.0),
        ("lag_events", "group=\"g\"", 10.0),
        ("lag_seconds", "group=\"g\"", 10.0),
        ("committed_offset", "group=\"g\"", 89.0),
        ("handovers_total", "group=\"g\"", 1.0),
        ("partition_active", "group=\"g\"", 1.0),
        ("partition_parked", "group=\"g\"", 0.0),
        ("retention_skipped_total", "group=\"g\"", 0.0),
    ] {
        assert_eq!(of(name, label).map(f64::floor), Some(value), "{name}");
    }
    for histogram in ["confirm_seconds", "handler_seconds", "end_to_end_seconds"] {
        let bucket = format!("{histogram}_bucket");
        assert!(of(&bucket, "le=\"+Inf\"") > Some(0.0) && of(&bucket, "partition").is_none());
    }

    member.shutdown().await.unwrap_err();
    for gauge in ["partition_active", "lag_events", "lag_seconds", "in_flight_events"] {
        assert_eq!(of(gauge, ""), Some(0.0), "{gauge}");
    }
}

#[tokio::test(start_paused = true)]
async fn lag_in_seconds_grows_on_a_partition_that_fetches_nothing() {
    let (stream, process) = filled(1, 5).await;
    sleep(Duration::from_secs(100)).await;
    let _member =
        stream.group("g").on_gain(|_| pending()).for_each(Seen::default().handler()).spawn();
    sleep(Duration::from_millis(20_500)).await;
    assert_eq!(process.metric("anabranch_lag_seconds", &[]).map(f64::floor), Some(120.0));
}

#[tokio::test]
async fn the_global_recorder_hears_only_when_asked() {
    let global = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&global);
    let quiet = Client::connect("memory:").await.unwrap();
    let loud = Client::connect("memory:").report_to_global_recorder().await.unwrap();
    for (client, name) in [(&quiet, "quiet"), (&loud, "loud")] {
        publish(&client.stream(name).partitions(1).json().create().await.unwrap(), 0..3).await;
    }
    let (page, series) =
        (global.handle().render(), r#"events_total{stream="loud",partition="0"} 3"#);
    assert!(page.contains(series) && !page.contains("quiet"), "{page}");
    assert!(loud.metrics().render().contains(series));
}

#[cfg(feature = "metrics-server")]
#[tokio::test]
async fn one_call_serves_them() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let scratch = tempfile::tempdir().unwrap();
    let client = Client::connect(format!("file:{}", scratch.path().display())).await.unwrap();
    let stream = client.stream("s").json().create().await.unwrap();
    publish(&stream, 0..3).await;
    let address = client.metrics().serve("127.0.0.1:0").await.unwrap();
    let get = async |path: &str| {
        let (mut socket, mut page) =
            (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
        socket
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes())
            .await
            .unwrap();
        socket.read_to_string(&mut page).await.unwrap();
        page
    };
    anabranch_testkit::eventually("the disk's gauge", async || {
        get("/metrics").await.contains("\nanabranch_disk_free_bytes ")
    })
    .await;
    assert!(get("/metrics").await.contains("# HELP anabranch_published_events_total Events"));
    assert!(get("/").await.starts_with("HTTP/1.1 404"));
    assert_fails(client.metrics().serve(address).await, ErrorKind::Io, &[&address.to_string()]);
}
