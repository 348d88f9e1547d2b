//! The data directory that forgeries start from. The files that are forged are the same in every
//! process, so that an input means the same in each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anabranch::{Bytes, Client, Stream};
use anabranch_log::fs::{FileSystem, MemoryFs, OpenMode};
use anabranch_log::{Clock, Log};

const FIXTURE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/anabranch-log/tests/fixtures/v1");

/// A forged position makes a sparse file on a disk, but would take memory here.
const MOST_FILE_BYTES: u64 = 2 << 20;

/// The stream `indexed` has so many events, a second apart. The others are too small for an index.
pub(crate) const INDEXED_EVENTS: u64 = 40;

/// Each file's contents.
pub(crate) type Image = BTreeMap<PathBuf, Vec<u8>>;

/// The stored fixture, with events that its groups have yet to read.
pub(crate) static IMAGE: LazyLock<Image> = LazyLock::new(|| {
    let mut fixture = Image::new();
    read_from_disk(Path::new(FIXTURE), &mut fixture);
    let fs = mount(&fixture);
    run(&fs, add_events);
    let mut image = Image::new();
    read_from_memory(&fs, Path::new("/"), &mut image);
    image
});

/// What the clock reads when a run begins.
pub(crate) fn start_time() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(2_000_000_000)
}

pub(crate) fn mount<'a>(files: impl IntoIterator<Item = (&'a PathBuf, &'a Vec<u8>)>) -> MemoryFs {
    let fs = MemoryFs::with_files_up_to(MOST_FILE_BYTES);
    for (path, contents) in files {
        let absent = path.ancestors().skip(1).take_while(|dir| !fs.exists(dir).unwrap());
        Vec::from_iter(absent).iter().rev().for_each(|dir| fs.create_dir(dir).unwrap());
        fs.open(path, OpenMode::Create).unwrap().write_at(&[contents], 0).unwrap();
    }
    fs
}

/// On a paused clock, so that waiting for good shows at once.
pub(crate) fn run(fs: &MemoryFs, work: impl AsyncFnOnce(Client)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let clock = Clock::following_tokio(start_time());
        let log = Log::new(Arc::new(fs.clone()), Path::new("/"), clock, 0).unwrap();
        let working = work(Client::with_backend(Arc::new(log)).unwrap());
        tokio::time::timeout(Duration::from_secs(600), working).await.expect("it hangs");
    });
}

async fn add_events(client: Client) {
    for name in ["source", "lz4", "zstd"] {
        let stream: Stream<u64> = client.stream(name).json().open().await.unwrap();
        let producer = stream.producer().name("producer").await.unwrap();
        for value in 30..55 {
            let key = format!("key-{}", value % 3);
            producer.event(&value).key(&key).sequence(value + 1).send().await.unwrap();
        }
        producer.close().await.unwrap();
    }
    client.stream("source").open().await.unwrap().redrive("plain").await.unwrap();
    let indexed = client.stream("indexed").partitions(1).create().await.unwrap();
    let producer = indexed.producer().await.unwrap();
    for value in 0..INDEXED_EVENTS {
        let body = Bytes::from(vec![value as u8; 8 << 10]);
        producer.send("key", &body).await.unwrap().confirmed().await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    producer.close().await.unwrap();
}

fn read_from_disk(dir: &Path, image: &mut Image) {
    for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_from_disk(&path, image);
        } else {
            let within = Path::new("/").join(path.strip_prefix(FIXTURE).unwrap());
            image.insert(within, std::fs::read(&path).unwrap());
        }
    }
}

fn read_from_memory(fs: &MemoryFs, path: &Path, image: &mut Image) {
    if let Ok(names) = fs.list(path) {
        return names.iter().for_each(|name| read_from_memory(fs, &path.join(name), image));
    }
    let file = fs.open(path, OpenMode::Existing).unwrap();
    let mut contents = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut contents, 0).unwrap();
    image.insert(path.into(), contents);
}
