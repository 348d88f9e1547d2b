//! Copying one stream to another.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anabranch_core::{BodyWriter, BoxError, Error, PartitionerId, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::StreamCodec;
use crate::stream::{SharedStream, Stream};
use crate::{Body, Codec, Event, Failure, Pipeline, Relay, Router, Source};

/// Leaves room in a group's name for the rest.
const MOST_NAME_CHARACTERS: usize = 60;

pub(super) async fn mirror(source: &Arc<SharedStream>, dest: &Arc<SharedStream>) -> Result<Relay> {
    let raw = Stream { shared: Arc::clone(dest), codec: StreamCodec::raw() };
    Ok(begin(source, dest).await?.publish(&raw).exactly_once())
}

/// An event on its way to the step that puts its destination partition in order.
#[derive(Serialize, Deserialize)]
struct Copied {
    key: Option<Bytes>,
    body: Bytes,
}

struct BodyOfCopy;

impl Codec<Copied> for BodyOfCopy {
    fn encode(&self, copy: &Copied, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        body.extend_from_slice(&copy.body);
        Ok(())
    }

    fn decode(&self, body: Body<'_>) -> Result<Copied, BoxError> {
        Ok(Copied { key: None, body: body.to_bytes() })
    }
}

/// The events of one destination partition all go through one partition of a second step, so that
/// they have a single writer.
pub(super) async fn mirror_by_time(
    source: &Arc<SharedStream>,
    dest: &Arc<SharedStream>,
    time: impl Fn(&Event<Bytes>) -> Result<SystemTime, Failure> + Send + Sync + 'static,
) -> Result<Relay> {
    let (partitioner, partitions) = (dest.partitioner.clone(), dest.partitions());
    if matches!(partitioner.id(), PartitionerId::Custom(_) | PartitionerId::BindingKey)
        && !partitioner.has_function()
    {
        let name = dest.name();
        return Err(Error::invalid(format!(
            "stream {name:?} has the partitioner {partitioner}, which a mirror by time cannot run"
        )));
    }
    let mut pipeline = begin(source, dest).await?;
    pipeline.options.time.orders_by_clock = true;
    let copies = Stream { shared: Arc::clone(dest), codec: StreamCodec::new(BodyOfCopy) };
    let partition_of = move |copy: &Event<Copied>| {
        let placed =
            copy.key.as_ref().and_then(|key| partitioner.partition_of(key, partitions).ok());
        placed.unwrap_or(copy.partition() % partitions).to_string()
    };
    Ok(pipeline
        .try_map(move |event| {
            Ok((time(&event)?, event.key().map(Bytes::copy_from_slice), event.into_inner()))
        })
        .event_time(|event| event.0)
        .map(|event| {
            let (_, key, body) = event.into_inner();
            Copied { key, body }
        })
        .repartition("by-time", partition_of)
        .in_time_order(Duration::ZERO)
        .map(Event::into_inner)
        .route(Router::new().to(&copies).optional_key(|copy| copy.key.clone()))
        .exactly_once())
}

/// The group is named for the destination's identity. So a namesake on another backend, or one that
/// was created again, gets a whole copy of its own.
async fn begin(source: &Arc<SharedStream>, dest: &SharedStream) -> Result<Pipeline<Source<Bytes>>> {
    let identity = dest.backend.identity().await;
    let identity =
        identity.map_err(|error| error.context(format_args!("stream {:?}", dest.name())))?;
    if source.name() == dest.name() && source.backend.identity().await? == identity {
        return Err(Error::invalid(format!("stream {:?} cannot be its own mirror", dest.name())));
    }
    let name = dest
        .name()
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c))
        .take(MOST_NAME_CHARACTERS);
    let group = format!("mirror-{}-{:08x}", name.collect::<String>(), identity >> 16 & 0xffff_ffff);
    Ok(Stream { shared: Arc::clone(source), codec: StreamCodec::raw() }.group(group))
}
