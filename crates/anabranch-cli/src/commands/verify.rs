//! `anabranch stream verify` and `repair`.

use anabranch::{Client, Damage};
use anyhow::{Result, bail};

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

/// A closed pipe is ignored here, so that the exit status still reports the damage.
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
