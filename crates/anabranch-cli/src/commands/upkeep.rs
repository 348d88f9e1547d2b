//! `anabranch stream verify`, `repair` and `alter`.

use std::str::FromStr;
use std::time::Duration;

use anabranch::{Age, ByteSize, Client, Damage};
use anyhow::{Result, bail};

use crate::exit::Usage;
use crate::output;
use crate::terminal::{self, counted};

pub(super) async fn verify(client: &Client, name: &str) -> Result<()> {
    let verification = client.stream(name).open().await?.verify().await?;
    let (events, damage) = (counted(verification.events(), "event"), verification.damage());
    print_damage(damage, "a repair would give up")?;
    if damage.is_empty() {
        terminal::say(format_args!("Stream {name:?} is whole, with {events}."));
        return Ok(());
    }
    let advice = match damage.iter().any(|one| one.lost_offsets().is_some()) {
        true => format!(
            "; restore the files from a backup, or run `anabranch stream repair {name} --yes`"
        ),
        false => String::new(),
    };
    bail!(
        "stream {name:?} is damaged in {}, and has {events} whole{advice}",
        counted(damage.len() as u64, "place")
    )
}

pub(super) async fn repair(client: &Client, name: &str) -> Result<()> {
    let verification = client.stream(name).open().await?.repair().await?;
    let damage = verification.damage();
    print_damage(damage, "gave up")?;
    let mended = damage.iter().filter(|one| one.lost_offsets().is_some()).count();
    match mended {
        0 if damage.is_empty() => terminal::say(format_args!("Stream {name:?} is whole.")),
        0 => {}
        _ => terminal::say(format_args!(
            "Mended {}. The bytes are in the folder \"damaged\" of each partition.",
            counted(mended as u64, "place")
        )),
    }
    if mended < damage.len() {
        bail!(
            "no repair can mend {}; restore the files from a backup, or delete the group if they are one's",
            counted((damage.len() - mended) as u64, "place")
        );
    }
    Ok(())
}

/// The verdict stands even if nobody reads on.
pub(super) fn print_damage(damage: &[Damage], giving_up: &str) -> Result<()> {
    let printed = damage.iter().try_for_each(|one| {
        let loss = match one.lost_offsets() {
            None => String::new(),
            Some(lost) if lost.is_empty() => format!("; {giving_up} no event"),
            Some(lost) => format!("; {giving_up} offsets {} to {}", lost.start, lost.end - 1),
        };
        output::line(format_args!(
            "{:?}, partition {}: {}{loss}",
            one.stream(),
            one.partition(),
            one.cause()
        ))
    });
    if output::is_closed() { Ok(()) } else { printed }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Alter {
    /// The stream
    name: String,
    /// Remove a partition's oldest events above this size, such as 5GB
    #[arg(long, value_name = "SIZE|none", group = "change")]
    max_bytes: Option<Limit<ByteSize>>,
    /// Remove events older than this, such as 7d
    #[arg(long, value_name = "AGE|none", group = "change")]
    max_age: Option<Limit<Age>>,
    /// The size of the files that are still to be written
    #[arg(long, value_name = "SIZE", group = "change")]
    segment_bytes: Option<ByteSize>,
    /// Confirm a lower limit, which can remove events at once
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

impl<T: FromStr> FromStr for Limit<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (text != "none").then(|| text.parse()).transpose().map(Self)
    }
}

impl Alter {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        fn is_lower<T: Ord>(wanted: Option<Limit<T>>, now: Option<T>) -> bool {
            matches!(wanted, Some(Limit(Some(wanted))) if now.is_none_or(|now| wanted < now))
        }
        let stream = client.stream(&self.name).open().await?;
        let now = stream.describe().await?;
        let removes = is_lower(self.max_bytes, now.max_bytes().map(ByteSize::from))
            || is_lower(self.max_age, now.max_age().map(<Age as From<Duration>>::from));
        if removes && !self.yes {
            let warning = "a lower limit removes whole segments at once, read or not; add --yes";
            return Err(Usage(warning.into()).into());
        }
        let mut change = stream.change_retention();
        if let Some(Limit(size)) = self.max_bytes {
            change = change.max_bytes(size);
        }
        if let Some(Limit(age)) = self.max_age {
            change = change.max_age(age);
        }
        if let Some(size) = self.segment_bytes {
            change = change.segment_bytes(size);
        }
        change.apply().await?;
        super::stream::print(&self.name, &stream.describe().await?)
    }
}
