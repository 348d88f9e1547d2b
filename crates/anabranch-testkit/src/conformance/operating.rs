//! Deleting groups, watching from outside, verifying and mirroring.

use anabranch::{ErrorKind, Start, Stream};

use crate::*;

pub async fn a_deleted_group_leaves_nothing_to_its_name(rig: &Rig) {
    let (stream, dest) = (rig.create(2).await, rig.sibling());
    let outputs = dest.create(1).await;
    let counter = |bad| {
        let checked = stream.group("g").dead_letters().try_map(rejecting(bad));
        let counted =
            checked.stateful(|count: &mut Option<u64>, _| [*count.insert(count.unwrap_or(0) + 1)]);
        counted.publish(&outputs).exactly_once()
    };
    publish(&stream, 0..10).await;
    run_to_end(&stream, "other").await;
    let member = counter(&[3]).spawn();
    member.caught_up().await.unwrap();
    assert_fails(stream.delete_group("g").await, ErrorKind::InUse, &["has members"]);
    member.shutdown().await.unwrap();

    rig.open().await.delete_group("g").await.unwrap();
    assert_eq!(stream.groups().await.unwrap(), ["other"]);
    assert_fails(stream.delete_group("g").await, ErrorKind::NotFound, &["no group \"g\""]);
    assert!(rig.state_stream("g", 0).await.is_none());
    counter(&[]).run_to_end().await.unwrap();
    assert_eq!(stored(&outputs).await.values(), [1; 19]);
    assert_eq!(dead_numbers(&stream, "g").await, [0; 0]);

    publish(&stream, 10..11).await;
    let last = stored(&stream).await.deliveries().into_iter().find(|one| one.value == 10).unwrap();
    stream.skip("g", last.partition, last.offset).await.unwrap();
    stream.delete_group("g").await.unwrap();
    let seen = Seen::default();
    stream.group("g").start(Start::Next).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!((seen.values(), run_to_end(&stream, "other").await.values()), (vec![], vec![10]));
    let letters = stream.name().to_owned() + "~dead-letters~g";
    assert_fails(rig.process().client.stream(letters).open().await, ErrorKind::NotFound, &[]);
}

pub async fn a_monitor_follows_a_group_that_has_no_members(rig: &Rig) {
    let (stream, monitor) = (rig.create(1).await, rig.process().client.monitor());
    // Of the stream, its group and its dead letters. Other tests' streams may be there too.
    let series = async |name: &str| {
        let page = monitor.survey().await.render_metrics();
        let own = format!("anabranch_{name}{{stream=\"{}\"", rig.name());
        let line = page.lines().find(|line| line.starts_with(&own))?;
        line.rsplit(' ').next()?.parse::<f64>().ok()
    };
    stream.group("g").start(Start::Next).for_each(async |_| Ok(())).run_to_end().await.unwrap();
    publish(&stream, 0..10).await;
    assert_eq!(series("overtaken_events").await, Some(0.0));
    let pipeline = stream.group("g").dead_letters().try_map(rejecting(&[3, 4]));
    pipeline.for_each(async |_| Ok(())).run_to_end().await.unwrap();
    assert_eq!((series("lag_events").await, series("lag_seconds").await), (Some(0.0), Some(0.0)));
    assert!(series("dead_letters").await >= Some(2.0));

    publish(&stream, 10..17).await;
    let lag = stream.describe_group("g").await.unwrap()[0].lag();
    assert!(lag >= 7 && series("lag_events").await == Some(lag as f64));
    let earlier = series("lag_seconds").await;
    eventually("the lag to age", async || series("lag_seconds").await > earlier).await;
    stream.redrive("g").await.unwrap();
    run_to_end(&stream, "g").await;
    assert_eq!((series("lag_events").await, series("dead_letters").await), (Some(0.0), Some(0.0)));

    stream.delete_group("g").await.unwrap();
    assert!(series("lag_events").await.is_none() && series("end_offset").await > Some(16.0));
    rig.process().client.delete_stream(rig.name()).await.unwrap();
    assert_eq!(series("end_offset").await, None);
    rig.create(1).await;
    assert_eq!(series("stored_events").await, Some(0.0));
}

pub async fn a_whole_stream_verifies(rig: &Rig) {
    let stream = rig.create(3).await;
    for numbers in [0..500, 500..1000] {
        publish(&stream, numbers).await;
        let pipeline = stream.group("g").dead_letters().try_map(rejecting(&[3]));
        pipeline.for_each(async |_| Ok(())).run_to_end().await.unwrap();
    }
    let verification = stream.verify().await.unwrap();
    assert_eq!((verification.events(), verification.damage().len()), (1000, 0));
}

pub async fn a_mirror_goes_on_where_it_stopped_and_starts_anew_for_a_new_stream(rig: &Rig) {
    let (source, dest) = (rig.create(3).await, rig.sibling());
    let mirror =
        async |to: &Stream<u64>| source.mirror_to(to).await.unwrap().run_to_end().await.unwrap();
    dest.create(5).await;
    for numbers in [0..300, 300..400] {
        publish(&source, numbers).await;
        mirror(&dest.open().await).await;
    }
    stored(&dest.open().await).await.assert_once_in_key_order(400);
    dest.process().client.delete_stream(dest.name()).await.unwrap();
    mirror(&dest.create(2).await).await;
    stored(&dest.open().await).await.assert_once_in_key_order(400);
    assert_fails(
        source.mirror_to(&rig.open().await).await,
        ErrorKind::InvalidInput,
        &["its own mirror"],
    );
}
