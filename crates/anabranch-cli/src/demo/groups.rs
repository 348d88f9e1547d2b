//! The three groups, each with a pipeline of its own.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::{Consumer, Stream};
use tokio::sync::Notify;

use super::audit::Audit;
use super::orders::{Order, OrderGenerator};

#[derive(Clone, Copy)]
pub(super) enum Group {
    Billing,
    Fraud,
    Shipping,
}

/// The progress of the extra member, which joins a group and leaves again.
pub(super) struct ExtraMember {
    pub(super) gained: Notify,
    pub(super) events: AtomicU64,
}

impl Group {
    pub(super) const ALL: [Self; 3] = [Self::Billing, Self::Fraud, Self::Shipping];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Billing => "billing",
            Self::Fraud => "fraud",
            Self::Shipping => "shipping",
        }
    }

    pub(super) fn stages(self) -> &'static str {
        match self {
            Self::Billing => "for_each",
            Self::Fraud => "par_map",
            Self::Shipping => "for_each_batch",
        }
    }

    pub(super) fn expected_total(self, generator: &OrderGenerator) -> u64 {
        match self {
            Self::Billing => generator.cents,
            Self::Fraud => generator.risk,
            Self::Shipping => generator.grams,
        }
    }

    pub(super) fn member(
        self,
        stream: &Stream<Order>,
        audit: &Arc<Audit>,
        extra: Option<Arc<ExtraMember>>,
    ) -> Consumer {
        let (audit, announced) = (Arc::clone(audit), extra.clone());
        let record = move |order: &Order, amount| {
            audit.record(order, amount);
            if let Some(extra) = &extra {
                extra.events.fetch_add(1, Ordering::Relaxed);
            }
        };
        let pipeline = stream.group(self.name()).on_gain(move |_| {
            announced.iter().for_each(|extra| extra.gained.notify_one());
            ready(Ok(()))
        });
        match self {
            Self::Billing => pipeline.for_each(move |order| {
                record(&order, order.cents);
                ready(Ok(()))
            }),
            Self::Fraud => pipeline.par_map(|order| (order.risk(), order.into_inner())).for_each(
                move |scored| {
                    let (risk, order) = scored.into_inner();
                    record(&order, risk);
                    ready(Ok(()))
                },
            ),
            Self::Shipping => {
                pipeline.for_each_batch(500, Duration::from_millis(20), move |load| {
                    load.iter().for_each(|order| record(order, order.grams));
                    ready(Ok(()))
                })
            }
        }
    }
}
