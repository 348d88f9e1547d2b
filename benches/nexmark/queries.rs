//! The queries, as a user would write them. `flink/Queries.java` has the same ones.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use anabranch::{Consumer, ProcessContext, Window};
use serde::{Deserialize, Serialize};

use crate::answer::Rows;
use crate::events::{CLOSED_BY_MILLIS, Inputs, at, millis_of};

pub(crate) type Query = fn(&Inputs, Rows) -> Consumer;

pub(crate) const QUERIES: [(&str, Query); 8] = [
    ("q1", prices_in_euros),
    ("q2", bids_on_some_auctions),
    ("q3", local_sellers),
    ("q4", average_closing_prices),
    ("q5", hot_auctions),
    ("q7", highest_bids),
    ("q8", new_sellers),
    ("q11", bids_per_session),
];

const TWO_SECONDS: Duration = Duration::from_secs(2);
const TEN_SECONDS: Duration = Duration::from_secs(10);

fn number_in(key: Option<&[u8]>) -> u64 {
    key.and_then(|key| key.try_into().ok()).map_or(0, u64::from_be_bytes)
}

fn prices_in_euros(inputs: &Inputs, rows: Rows) -> Consumer {
    inputs.bids_with_extra.group(&inputs.group).for_each(move |bid| {
        let (euros, time) = (bid.price * 908 / 1000, bid.date_time);
        rows.add(format_args!("{},{},{euros},{time},{}", bid.auction, bid.bidder, bid.extra))
    })
}

fn bids_on_some_auctions(inputs: &Inputs, rows: Rows) -> Consumer {
    let bids = inputs.bids.group(&inputs.group).filter(|bid| bid.auction % 123 == 0);
    bids.for_each(move |bid| rows.add(format_args!("{},{}", bid.auction, bid.price)))
}

fn local_sellers(inputs: &Inputs, rows: Rows) -> Consumer {
    let locals =
        inputs.people.input().filter(|person| matches!(&*person.state, "or" | "id" | "ca"));
    let locals = locals.map(anabranch::Event::into_inner).event_time(|person| at(person.date_time));
    inputs
        .auctions
        .group(&inputs.group)
        .filter(|auction| auction.category == 10)
        .map(|auction| (auction.seller, auction.id, auction.date_time))
        .event_time(|auction| at(auction.2))
        .join("by-seller", locals, |auction| auction.0, |person| person.id)
        .for_each(move |pair| {
            let (person, auction) = (&pair.right, pair.left.1);
            rows.add(format_args!("{},{},{},{auction}", person.name, person.city, person.state))
        })
}

/// An auction's id, and an event of it.
type Offer = (u64, Step);

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Opened(Terms),
    Bid(u64, u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Terms {
    category: u64,
    opens: u64,
    expires: u64,
}

/// An auction, or bids whose auction has not arrived yet.
#[derive(Default, Serialize, Deserialize)]
struct Sale {
    terms: Option<Terms>,
    best: Option<u64>,
    /// Their times and prices.
    early_bids: Vec<(u64, u64)>,
    latest_early_bid: u64,
}

impl Sale {
    fn add(&mut self, step: Step, context: &mut ProcessContext<'_, (u64, u64)>) {
        match (step, self.terms) {
            (Step::Opened(terms), _) => {
                self.terms = Some(terms);
                context.set_timer(at(terms.expires));
                for (time, price) in std::mem::take(&mut self.early_bids) {
                    self.add(Step::Bid(time, price), context);
                }
            }
            (Step::Bid(time, price), Some(terms)) => {
                if (terms.opens..=terms.expires).contains(&time) {
                    self.best = self.best.max(Some(price));
                }
            }
            (Step::Bid(time, price), None) => {
                self.early_bids.push((time, price));
                // If the auction has not come by then, it opens after these bids or is over.
                if time > self.latest_early_bid {
                    self.latest_early_bid = time;
                    context.set_timer(at(time));
                }
            }
        }
    }
}

fn average_closing_prices(inputs: &Inputs, rows: Rows) -> Consumer {
    let auctions = inputs.auctions.input().event_time(|auction| at(auction.date_time));
    let auctions = auctions.filter(|auction| auction.expires < CLOSED_BY_MILLIS).map(|auction| {
        let (category, opens, expires) = (auction.category, auction.date_time, auction.expires);
        (auction.id, Step::Opened(Terms { category, opens, expires }))
    });
    inputs
        .bids
        .group(&inputs.group)
        .event_time(|bid| at(bid.date_time))
        .map(|bid| (bid.auction, Step::Bid(bid.date_time, bid.price)))
        .merge("by-auction", auctions, |offer: &anabranch::Event<Offer>| offer.0)
        .process(|sale: &mut Option<Sale>, offer, context| {
            sale.get_or_insert_default().add(offer.1, context);
        })
        .on_timer(|sale, _, context| {
            if let Some(Sale { terms: Some(terms), best: Some(price), .. }) = sale.take() {
                context.emit((terms.category, price));
            }
        })
        .repartition("by-category", |sold| sold.0.to_be_bytes())
        .stateful(|totals: &mut Option<(u64, u64)>, sold| {
            let before = totals.map(|(sum, count)| sum / count);
            let (sum, count) = totals.get_or_insert_default();
            (*sum, *count) = (*sum + sold.1, *count + 1);
            Some((sold.0, before, *sum / *count))
        })
        .for_each(move |update| {
            let (category, before, average) = *update;
            before.inspect(|before| rows.retract(format_args!("{category},{before}")));
            rows.add(format_args!("{category},{average}"))
        })
}

/// Windows of ten seconds that begin every two are added up from counts of two seconds.
fn hot_auctions(inputs: &Inputs, rows: Rows) -> Consumer {
    inputs
        .bids
        .group(&inputs.group)
        .event_time(|bid| at(bid.date_time))
        .map(|bid| bid.auction)
        .repartition("by-auction", |auction| auction.to_be_bytes())
        .window(Window::tumbling(TWO_SECONDS))
        .fold(0_u64, |bids, _| *bids += 1)
        .map(|counted| (number_in(counted.key()), counted.value))
        .repartition("together", |_| "")
        .window(Window::hopping(TEN_SECONDS, TWO_SECONDS))
        .fold(HashMap::<u64, u64>::new(), |bids, counted| {
            *bids.entry(counted.0).or_default() += counted.1;
        })
        .flat_map(|window| {
            let hottest =
                window.value.iter().max_by_key(|&(auction, bids)| (bids, Reverse(auction)));
            hottest.map(|(&auction, &bids)| (millis_of(window.end), auction, bids))
        })
        .for_each(move |hottest| {
            rows.add(format_args!("{},{},{}", hottest.0, hottest.1, hottest.2))
        })
}

/// The highest bid of each server, and then the highest of those.
fn highest_bids(inputs: &Inputs, rows: Rows) -> Consumer {
    inputs
        .bids
        .group(&inputs.group)
        .event_time(|bid| at(bid.date_time))
        .window(Window::tumbling(TEN_SECONDS))
        .fold((0, 0), |best: &mut (u64, u64), bid| *best = (bid.price, bid.auction).max(*best))
        .map(|window| window.value)
        .repartition("together", |_| "")
        .window(Window::tumbling(TEN_SECONDS))
        .fold((0, 0), |best: &mut (u64, u64), bid| *best = (**bid).max(*best))
        .for_each(move |window| {
            let (price, auction) = window.value;
            rows.add(format_args!("{},{auction},{price}", millis_of(window.end)))
        })
}

/// People who open an auction in the window in which they have signed up.
fn new_sellers(inputs: &Inputs, rows: Rows) -> Consumer {
    let people = inputs.people.input().event_time(|person| at(person.date_time));
    let people = people.map(|person| (person.id, Some(person.into_inner().name)));
    inputs
        .auctions
        .group(&inputs.group)
        .event_time(|auction| at(auction.date_time))
        .map(|auction| (auction.seller, None::<String>))
        .merge("by-person", people, |seen| seen.0)
        .window(Window::tumbling(TEN_SECONDS))
        .fold((None, false), |(person, has_sold): &mut (Option<(u64, String)>, bool), seen| {
            match &**seen {
                (id, Some(name)) => *person = Some((*id, name.clone())),
                (_, None) => *has_sold = true,
            }
        })
        .flat_map(|window| {
            let (end, (person, has_sold)) = (millis_of(window.end), window.into_inner().value);
            person.filter(|_| has_sold).map(|(id, name)| (end, id, name))
        })
        .for_each(move |seller| rows.add(format_args!("{},{},{}", seller.0, seller.1, seller.2)))
}

fn bids_per_session(inputs: &Inputs, rows: Rows) -> Consumer {
    inputs
        .bids
        .group(&inputs.group)
        .event_time(|bid| at(bid.date_time))
        .map(|bid| bid.bidder)
        .repartition("by-bidder", |bidder| bidder.to_be_bytes())
        .in_time_order(Duration::ZERO)
        .window(Window::session(TEN_SECONDS))
        .fold(0_u64, |bids, _| *bids += 1)
        .for_each(move |session| {
            let (bidder, [start, end]) =
                (number_in(session.key()), [session.start, session.end].map(millis_of));
            rows.add(format_args!("{bidder},{},{start},{end}", session.value))
        })
}
