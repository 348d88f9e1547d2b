//! Work that uses every kind of file, notes what it was promised, and can be run again after a crash.

use std::sync::{Arc, Mutex};

use anabranch::{Client, Durability, ErrorKind, Event, Result, Start, Stream};
use anabranch_testkit::{FaultyFs, Rig, bounded, numbers, rejecting};

const ROUND: u64 = 20;
pub(crate) const ROUNDS: u64 = 4;
const EVENTS: u64 = ROUNDS * ROUND;
const REJECTED: &[u64] = &[7, 33, 71];

/// What the size limit keeps at least.
const KEPT_EVENTS: usize = 30;

/// The events are the numbers from 0, and each figure is how many of them.
#[derive(Clone, Copy, Debug, Default)]
struct Promised {
    has_stream: bool,
    /// These outlast a killed process.
    confirmed: u64,
    /// These outlast a loss of power.
    synced: u64,
    handled: u64,
    committed: u64,
}

#[derive(Clone)]
pub(crate) struct Workload {
    pub(crate) fs: FaultyFs,
    durability: Durability,
    /// Each with the number of changes to the file system before it.
    history: Arc<Mutex<Vec<(usize, Promised)>>>,
}

impl Workload {
    pub(crate) fn new(durability: Durability) -> Self {
        let history = Arc::new(Mutex::new(vec![(0, Promised::default())]));
        Self { fs: FaultyFs::recording(), durability, history }
    }

    /// What is left if the process is killed after so many changes.
    pub(crate) fn killed_after(&self, changes: usize) -> Self {
        let mut history = self.history.lock().unwrap().clone();
        history.retain(|(at, _)| *at <= changes);
        Self { fs: self.fs.rewound(changes), history: Arc::new(history.into()), ..*self }
    }

    /// One of the things that may be left if the power fails now.
    pub(crate) fn after_power_loss(&self, seed: u64) -> Self {
        let promised = Promised { confirmed: self.promised().synced, ..self.promised() };
        let history = Arc::new(vec![(0, promised)].into());
        Self { fs: self.fs.after_power_loss(seed), history, ..*self }
    }

    fn promised(&self) -> Promised {
        self.history.lock().unwrap().last().unwrap().1
    }

    fn promise(&self, more: impl FnOnce(&mut Promised)) {
        let mut promised = self.promised();
        more(&mut promised);
        self.history.lock().unwrap().push((self.fs.changes(), promised));
    }

    fn connect(&self) -> Client {
        Rig::on(self.fs.clone()).process().client
    }

    /// Checks that the promises so far were kept, does all the work, and checks the outcome.
    pub(crate) async fn recover(&self) -> Result<()> {
        self.check_events().await?;
        bounded(self.run(ROUNDS)).await?;
        self.check_events().await?;

        let client = self.connect();
        let sums = Vec::from_iter((0..EVENTS).map(|value| value * (value + 1) / 2));
        assert_eq!(values(&client.stream("sums").json().open().await?).await?, sums);
        let source = client.stream("numbers").json::<u64>().open().await?;
        let (mut letters, mut dead) = (source.read_dead_letters("plain").await?, Vec::new());
        while let Some(letter) = letters.next().await.transpose()? {
            dead.push(str::from_utf8(letter.event()).unwrap().parse::<u64>().unwrap());
        }
        dead.sort_unstable();
        dead.dedup();
        assert_eq!((&*dead, self.promised().handled), (REJECTED, EVENTS));
        Ok(())
    }

    /// They must be an unbroken run of numbers, with all that were confirmed.
    async fn check_events(&self) -> Result<()> {
        let promised = self.promised();
        let values = match self.connect().stream("numbers").json().open().await {
            Err(error) if error.kind() == ErrorKind::NotFound && !promised.has_stream => Vec::new(),
            opened => values(&opened?).await?,
        };
        let (first, end) = (values.first().map_or(0, |&n| n), values.last().map_or(0, |n| n + 1));
        assert_eq!(values, numbers(first..end));
        assert!(end >= promised.confirmed, "only {end} events are left of {promised:?}");
        assert!(first == 0 || values.len() >= KEPT_EVENTS, "retention left only {values:?}");
        Ok(())
    }

    /// A crash or a failed call is no damage.
    pub(crate) async fn recover_whole(&self) {
        self.recover().await.unwrap();
        let source = self.connect().stream("numbers").open().await.unwrap();
        let verification = source.verify().await.unwrap();
        assert!(verification.damage().is_empty(), "{verification:?}");
    }

    /// A damaged commit gives way to the one before it.
    pub(crate) fn allow_repeats(&self) {
        self.promise(|promised| promised.committed = 0);
    }

    /// From the first event on, since deduplication drops what is stored already.
    pub(crate) async fn run(&self, rounds: u64) -> Result<()> {
        let client = self.connect();
        let builder = |name| client.stream(name).partitions(1).durability(self.durability).json();
        let source = builder("numbers").segment_bytes(1024).max_bytes(4096).create().await?;
        self.promise(|promised| promised.has_stream = true);
        let sums: Stream<u64> = builder("sums").create().await?;
        for start in (0..rounds * ROUND).step_by(ROUND as usize) {
            self.publish(&source, start).await?;
            self.consume(&source).await?;
            let summing = source.group("summing").stop_if_overtaken();
            let summing = summing.stateful(|sum: &mut Option<u64>, event: Event<u64>| {
                [*sum.insert(sum.unwrap_or(0) + *event)]
            });
            summing.publish(&sums).exactly_once().run_to_end().await?;
        }
        Ok(())
    }

    async fn publish(&self, source: &Stream<u64>, start: u64) -> Result<()> {
        let producer = source.producer().name("producer").await?;
        for value in start..start + ROUND {
            producer.event(&value).key("key").sequence(value + 1).send().await?.confirmed().await?;
            self.promise(|promised| {
                promised.confirmed = promised.confirmed.max(value + 1);
                if self.durability == Durability::Synced {
                    promised.synced = promised.confirmed;
                }
            });
        }
        producer.close().await?;
        self.promise(|promised| promised.synced = promised.synced.max(start + ROUND));
        Ok(())
    }

    async fn consume(&self, source: &Stream<u64>) -> Result<()> {
        let (workload, mistakes) = (self.clone(), Arc::new(Mutex::new(Vec::new())));
        let found = Arc::clone(&mistakes);
        let group = source.group("plain").stop_if_overtaken().dead_letters();
        let checked = group.try_map(move |event| {
            let before = workload.promised();
            // A panic here would only make a dead letter.
            if !(before.committed..=before.handled).contains(&event) {
                found.lock().unwrap().push((*event, before));
            }
            workload.promise(|promised| promised.handled = promised.handled.max(*event + 1));
            rejecting(REJECTED)(event)
        });
        let outcome = checked.for_each(async |_| Ok(())).run_to_end().await;
        let mistakes = mistakes.lock().unwrap().clone();
        assert!(mistakes.is_empty(), "repeated after its commit, or after a gap: {mistakes:?}");
        outcome?;
        self.promise(|promised| promised.committed = promised.handled.min(promised.synced));
        Ok(())
    }
}

async fn values(stream: &Stream<u64>) -> Result<Vec<u64>> {
    let (mut reader, mut values) = (stream.reader(Start::First).until_end().await?, Vec::new());
    while let Some(event) = reader.next().await {
        values.push(*event?);
    }
    Ok(values)
}
