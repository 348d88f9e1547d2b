//! The record that lists a group's steps, and the note that leads to it, with no I/O. These are stored
//! formats.
//!
//! The record is a heading, and then a line for each step but the first. A step's line comes after those
//! of the steps that feed it.
//!
//! ```text
//! NAME                 takes the values of the step before
//! NAME input STREAM    reads another stream of the user's                  from version 2
//! NAME join            takes those of the last two steps that feed no other    from version 2
//! ```

use xxhash_rust::xxh3::xxh3_64;

use super::companion::Companion;

const HEADING: &str = "steps, version 1";
const HEADING_WITH_INPUTS: &str = "steps, version 2";
const PHASE_BITS: u32 = 3;

/// Leaves room for the hash in the name of an input's group.
const MOST_READABLE_CHARACTERS: usize = 90;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredStep {
    pub(crate) name: String,
    pub(crate) role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Repartition,
    /// It reads the user's stream of this name, for a join or a merge.
    Input(String),
    /// A join or a merge.
    Join,
}

impl StoredStep {
    /// The name of the stream that it reads, and of its group there.
    ///
    /// An input has a group of its own, since its stream may be the source too, or have a group of the
    /// same name for another purpose.
    pub(crate) fn place(&self, source: &str, group: &str) -> (String, String) {
        let Role::Input(stream) = &self.role else {
            return (Companion::Step(&self.name).name(source, group), group.into());
        };
        let hash = xxh3_64(format!("{source}~{group}~{}", self.name).as_bytes()) as u32;
        let readable = format!("{group}.{}", self.name);
        (stream.clone(), format!("{readable:.MOST_READABLE_CHARACTERS$}.{hash:08x}"))
    }

    pub(crate) fn is_input(&self) -> bool {
        matches!(self.role, Role::Input(_))
    }

    /// For a message.
    pub(super) fn describe(&self) -> String {
        match &self.role {
            Role::Repartition => format!("{:?}", self.name),
            Role::Input(stream) => format!("{:?} on stream {stream:?}", self.name),
            Role::Join => format!("{:?} with two inputs", self.name),
        }
    }
}

/// In the lowest version that will do.
pub(super) fn encode(steps: &[StoredStep]) -> String {
    let has_inputs = steps.iter().any(StoredStep::is_input);
    let line = |StoredStep { name, role }: &StoredStep| match role {
        Role::Repartition => format!("\n{name}"),
        Role::Input(stream) => format!("\n{name} input {stream}"),
        Role::Join => format!("\n{name} join"),
    };
    let heading = if has_inputs { HEADING_WITH_INPUTS } else { HEADING };
    String::from(heading) + &steps.iter().map(line).collect::<String>()
}

/// `None` if it is of a newer version.
pub(super) fn decode(record: &[u8]) -> Option<Vec<StoredStep>> {
    let mut lines = str::from_utf8(record).ok()?.lines();
    lines.next().filter(|heading| [HEADING, HEADING_WITH_INPUTS].contains(heading))?;
    let step = |line: &str| {
        let (name, role) = match Vec::from_iter(line.split(' '))[..] {
            [name] => (name, Role::Repartition),
            [name, "input", stream] => (name, Role::Input(stream.into())),
            [name, "join"] => (name, Role::Join),
            _ => return None,
        };
        Some(StoredStep { name: name.into(), role })
    };
    lines.map(step).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    OneStep = 0,
    /// The streams of all steps exist.
    HasSteps = 1,
    /// A reset or a deletion is under way, or was cut off.
    BeingRemoved = 2,
    /// The group was reset, so it may take any steps although it has commits.
    WasReset = 3,
    /// The group reads an input of another group's pipeline.
    IsInput = 4,
}

/// The value of [`Note::Plan`](anabranch_core::backend::Note::Plan).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PlanNote {
    pub(super) phase: Phase,
    /// The records before this offset are from before a reset. They stay to tell where the inputs are.
    pub(super) first_record: u64,
}

impl PlanNote {
    pub(super) fn encode(self) -> u64 {
        self.first_record << PHASE_BITS | self.phase as u64
    }

    /// `None` if it is of a newer version.
    pub(super) fn decode(note: u64) -> Option<Self> {
        use Phase::{BeingRemoved, HasSteps, IsInput, OneStep, WasReset};
        let phases = [OneStep, HasSteps, BeingRemoved, WasReset, IsInput];
        let phase = *phases.get((note % (1 << PHASE_BITS)) as usize)?;
        Some(Self { phase, first_record: note >> PHASE_BITS })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_come_back_whole_in_the_lowest_version() {
        let step = |name: &str, role| StoredStep { name: name.into(), role };
        let steps = [
            step("a", Role::Repartition),
            step("b.right", Role::Input("weather".into())),
            step("b", Role::Join),
        ];
        assert_eq!(encode(&steps[..1]), "steps, version 1\na");
        assert_eq!(encode(&steps), "steps, version 2\na\nb.right input weather\nb join");
        assert_eq!(decode(encode(&steps).as_bytes()).unwrap(), steps);
        assert_eq!(decode(b"steps, version 3\na"), None);
    }

    #[test]
    fn an_input_s_group_is_its_own_and_has_a_valid_name() {
        let input = StoredStep { name: "x".repeat(100), role: Role::Input("weather".into()) };
        let groups = ["flights", "trains"].map(|source| input.place(source, "join").1);
        assert_ne!(groups[0], groups[1]);
        anabranch_core::NameKind::Group.check(&groups[0]).unwrap();
    }
}
