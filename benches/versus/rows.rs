//! What is compared with what.

use crate::measure::{Contender, Scale};
use crate::{
    bare_disk, cpu, embedded, json, peer_commitlog, peer_rabbitmq, pipelines, rabbitmq,
    repartition, state, typed,
};

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) ours: Contender,
    pub(crate) baseline: Contender,
    pub(crate) scale: Scale,
    /// The ratio to the baseline that the project aims for.
    pub(crate) target: Option<f64>,
    /// It has a future or strings for each event, or only a few events in a batch.
    pub(crate) may_allocate_often: bool,
}

const EMBEDDED: Scale = Scale { events: 4_000_000, body_bytes: 100, rounds: 9 };
const FEWER_ROUNDS: Scale = Scale { rounds: 5, ..EMBEDDED };
const SLOWER: Scale = Scale { events: 1_000_000, ..FEWER_ROUNDS };
const WITH_WAITS: Scale = Scale { events: 400_000, ..SLOWER };
const WITH_WORK: Scale = Scale { events: 50_000, ..SLOWER };
const TINY_BODIES: Scale = Scale { body_bytes: 10, ..FEWER_ROUNDS };
const LARGE_BODIES: Scale = Scale { events: 400_000, body_bytes: 1 << 10, ..SLOWER };
const HUGE_BODIES: Scale = Scale { events: 8_000, body_bytes: 64 << 10, ..SLOWER };

pub(crate) const WITH_STATE: Scale = SLOWER;

pub(crate) const ROWS: [Row; 27] = [
    row("publish_json", json::publish, json::encode_write_and_sync, EMBEDDED),
    row("consume_json", json::consume, json::bare_decoding, EMBEDDED).aims_at(0.85).allocating(),
    row("publish_buffered", embedded::publish_buffered, peer_commitlog::append, EMBEDDED)
        .aims_at(1.5),
    row("publish_parallel", embedded::publish_parallel, peer_commitlog::append_parallel, EMBEDDED)
        .aims_at(1.0),
    row("publish_synced", embedded::publish_synced, bare_disk::write_and_sync, SLOWER).aims_at(0.8),
    row("consume_bytes", embedded::consume_bytes, peer_commitlog::read, EMBEDDED).aims_at(1.0),
    row("consume_borrowed", embedded::consume_borrowed, peer_commitlog::read_parallel, EMBEDDED)
        .aims_at(1.0),
    row("consume_typed", typed::consume_typed, typed::bare_decoding, EMBEDDED).aims_at(0.45),
    row("fan_out", embedded::ten_groups_at_once, embedded::ten_groups_in_turn, FEWER_ROUNDS)
        .aims_at(0.9),
    row("exactly_once", pipelines::exactly_once, pipelines::at_least_once, EMBEDDED).aims_at(0.9),
    row("par_map", cpu::par_map_per_core, cpu::map, WITH_WORK).aims_at(0.85),
    row("key_concurrency", pipelines::key_concurrency, pipelines::bare_tasks, WITH_WAITS)
        .aims_at(0.9)
        .allocating(),
    row("window_fold", typed::window_fold, typed::consume_typed, EMBEDDED).aims_at(0.5),
    row(
        "repartition_window",
        repartition::repartition_and_window,
        repartition::window_alone,
        EMBEDDED,
    )
    .aims_at(0.4)
    .allocating(),
    row("repartition_256", repartition::rekey_256, repartition::rekey_8, FEWER_ROUNDS)
        .aims_at(0.25)
        .allocating(),
    row("restore", state::restore, state::decode_one_file, WITH_STATE).aims_at(0.5),
    row("rabbitmq_publish", rabbitmq::publish, peer_rabbitmq::publish, SLOWER).aims_at(4.0),
    row("rabbitmq_publish_packed", rabbitmq::publish_packed, peer_rabbitmq::publish, SLOWER)
        .aims_at(20.0),
    row("rabbitmq_consume", rabbitmq::consume, peer_rabbitmq::consume, SLOWER).aims_at(8.0),
    row("publish_128_partitions", embedded::publish_to_128, embedded::publish_buffered, EMBEDDED)
        .aims_at(0.6),
    row("consume_128_partitions", embedded::consume_from_128, embedded::consume_bytes, EMBEDDED)
        .aims_at(0.5),
    row("publish_10_bytes", embedded::publish_buffered, peer_commitlog::append, TINY_BODIES),
    row("consume_10_bytes", embedded::consume_bytes, peer_commitlog::read, TINY_BODIES),
    row("publish_1_kib", embedded::publish_buffered, peer_commitlog::append, LARGE_BODIES),
    row("consume_1_kib", embedded::consume_bytes, peer_commitlog::read, LARGE_BODIES),
    row("publish_64_kib", embedded::publish_buffered, peer_commitlog::append, HUGE_BODIES)
        .allocating(),
    row("consume_64_kib", embedded::consume_bytes, peer_commitlog::read, HUGE_BODIES).allocating(),
];

const fn row(name: &'static str, ours: Contender, baseline: Contender, scale: Scale) -> Row {
    Row { name, ours, baseline, scale, target: None, may_allocate_often: false }
}

impl Row {
    const fn aims_at(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    const fn allocating(self) -> Self {
        Self { may_allocate_often: true, ..self }
    }
}
