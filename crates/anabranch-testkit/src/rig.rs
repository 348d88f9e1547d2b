//! One backend's storage, and stand-ins for the processes that share it.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use anabranch::{Bytes, Client, Stream, StreamBuilder};
use anabranch_core::backend::Backend;
use anabranch_core::{StorageSettings, StreamOptions};
use anabranch_log::fs::{FileSystem, MemoryFs};
use anabranch_log::{Clock, Log};
use anabranch_rabbitmq::RabbitMq;

use crate::Faults;
use crate::wrapper::{Injector, OffsetMap, Wrapped};

/// Storage with room for one test.
pub struct Rig {
    connect: Arc<dyn Fn() -> Arc<dyn Backend> + Send + Sync>,
    offset_map: OffsetMap,
    name: String,
    /// Only on a broker.
    watchdog: Option<mpsc::Sender<()>>,
}

/// A client that shares nothing with the others but the storage.
pub struct Process {
    /// Its way in.
    pub client: Client,
    /// What goes wrong for it alone.
    pub faults: Arc<Faults>,
    /// The backend under `client`.
    pub backend: Arc<dyn Backend>,
    name: String,
}

impl Rig {
    /// `connect` makes a new connection to the same storage each time.
    pub fn new(connect: impl Fn() -> Arc<dyn Backend> + Send + Sync + 'static) -> Self {
        let name = format!("test-{:016x}", fastrand::u64(..));
        Self { connect: Arc::new(connect), offset_map: OffsetMap::DENSE, name, watchdog: None }
    }

    /// What `file:` gives, in a scratch folder.
    pub fn on_disk() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self::new(move || Arc::new(Log::on_disk(scratch.path(), 0).unwrap()))
    }

    /// What `memory:` gives.
    pub fn in_memory() -> Self {
        Self::on(MemoryFs::default())
    }

    /// The embedded log in `/data` of a file system, on tokio's clock.
    pub fn on(fs: impl FileSystem + Clone) -> Self {
        Self::at(fs, "/data")
    }

    /// As [`on`](Self::on), in another directory.
    pub fn at(fs: impl FileSystem + Clone, root: &'static str) -> Self {
        let (clock, root) = (Clock::following_tokio(SystemTime::now()), Path::new(root));
        Self::new(move || Arc::new(Log::new(Arc::new(fs.clone()), root, clock, 0).unwrap()))
    }

    /// A broker. The test's stream is deleted with the rig.
    pub fn on_rabbitmq(url: &str) -> Self {
        let url = url.to_owned();
        let mut rig = Self::new(move || Arc::new(RabbitMq::new(&url, None, || ()).unwrap()));
        rig.watchdog = Some(watchdog());
        rig
    }

    /// Puts unused offsets before every event, as a broker may.
    #[must_use]
    pub fn with_gaps(mut self) -> Self {
        self.offset_map = OffsetMap::GAPPED;
        self
    }

    /// For storage that has the test's stream already.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// The same storage, for a second stream.
    pub fn sibling(&self) -> Self {
        let (connect, watchdog) = (Arc::clone(&self.connect), self.watchdog.clone());
        Self {
            connect,
            offset_map: self.offset_map,
            name: format!("{}-sibling", self.name),
            watchdog,
        }
    }

    /// The name of the test's stream.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Connects anew.
    pub fn process(&self) -> Process {
        let faults = Arc::<Faults>::default();
        let injector = Injector { faults: Arc::clone(&faults), offset_map: self.offset_map };
        let backend: Arc<dyn Backend> = Arc::new(Wrapped { inner: (self.connect)(), injector });
        let client = Client::with_backend(Arc::clone(&backend)).unwrap();
        Process { client, faults, backend, name: self.name.clone() }
    }

    /// The test's stream, in a process of its own.
    pub fn builder(&self) -> StreamBuilder<u64> {
        self.process().builder()
    }

    /// Creates the test's stream, in a process of its own.
    pub async fn create(&self, partitions: u32) -> Stream<u64> {
        self.builder().partitions(partitions).create().await.unwrap()
    }

    /// Opens the test's stream, in a process of its own.
    pub async fn open(&self) -> Stream<u64> {
        self.process().open().await
    }

    /// A companion of the test's stream that holds a group's state, if it exists.
    pub async fn state_stream(&self, group: &str, tier: u8) -> Option<Stream<Bytes>> {
        self.process().client.stream(self.state_name(group, tier)).open().await.ok()
    }

    /// Creates that companion smaller than a member would, so that a small state fills it.
    pub async fn create_state_stream(&self, group: &str, tier: u8, bytes: u64) -> Stream<Bytes> {
        let (max_bytes, segment_bytes) = (Some(bytes), Some(bytes / 16));
        let options = StreamOptions {
            partitions: self.open().await.partitions(),
            partitioner: None,
            storage: StorageSettings { max_bytes, segment_bytes, ..StorageSettings::default() },
        };
        self.process().backend.create(&self.state_name(group, tier), &options).await.unwrap();
        self.state_stream(group, tier).await.unwrap()
    }

    fn state_name(&self, group: &str, tier: u8) -> String {
        format!("{}~state-{tier}~{group}", self.name)
    }
}

/// A client waits for a broker without limit. This ends the run unless it is dropped in time.
fn watchdog() -> mpsc::Sender<()> {
    let ((alive, dropped), test) = (mpsc::channel(), std::thread::current());
    std::thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(360)) == Err(mpsc::RecvTimeoutError::Timeout) {
            // The test harness would hold back what `eprintln` writes.
            let _ = writeln!(std::io::stderr(), "the test {:?} hangs", test.name());
            std::process::exit(1);
        }
    });
    alive
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.watchdog.is_some() {
            let (backend, name) = ((self.connect)(), self.name.clone());
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
            let deleting = async move { Client::with_backend(backend)?.delete_stream(&name).await };
            // The test may have deleted it, or never have created it.
            let _ = std::thread::spawn(move || runtime().unwrap().block_on(deleting)).join();
        }
    }
}

impl Process {
    /// The test's stream, whose events are numbers.
    pub fn builder(&self) -> StreamBuilder<u64> {
        self.client.stream(&self.name).json()
    }

    /// Opens the test's stream.
    pub async fn open(&self) -> Stream<u64> {
        self.builder().open().await.unwrap()
    }

    /// The backend's time.
    pub fn now(&self) -> SystemTime {
        self.backend.now().into()
    }

    /// The sum of the series that are called `name` and have all of `labels`, if there are any.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let page = self.client.metrics().render();
        let series = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        series
            .filter(|(have, _)| have.is_empty() || have.starts_with('{'))
            .filter(|(have, _)| labels.iter().all(|label| have.contains(label)))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }
}
