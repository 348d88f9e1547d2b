//! The operating system's file notifications, shared by all watches of one log.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::{OnChange, Watch};

type Listeners = Arc<Mutex<HashMap<PathBuf, Vec<OnChange>>>>;

#[derive(Clone)]
pub(super) struct Notifier {
    /// Its calls wait for the notification thread, which takes `listeners`. So this is locked
    /// first, and `listeners` is never held across a call.
    watcher: Arc<Mutex<RecommendedWatcher>>,
    listeners: Listeners,
}

impl Notifier {
    pub(super) fn start() -> Option<Self> {
        let listeners = Listeners::default();
        let to_wake = Arc::clone(&listeners);
        let on_event = move |event: notify::Result<Event>| {
            let listeners = to_wake.lock();
            match event {
                Ok(event) if !event.need_rescan() => {
                    let changed = event.paths.iter().filter_map(|path| listeners.get(path));
                    changed.flatten().for_each(|wake| wake());
                }
                // Notifications were lost, as when the kernel's queue has overflowed.
                _ => listeners.values().flatten().for_each(|wake| wake()),
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::MODIFY_DATA);
        let watcher = RecommendedWatcher::new(on_event, config)
            .inspect_err(|error| tracing::info!(%error, "no file notifications; readers will poll"))
            .ok()?;
        Some(Self { watcher: Arc::new(Mutex::new(watcher)), listeners })
    }

    pub(super) fn watch(&self, path: &Path, on_change: OnChange) -> Option<Watch> {
        let mut watcher = self.watcher.lock();
        watcher
            .watch(path, RecursiveMode::NonRecursive)
            .inspect_err(
                |error| tracing::info!(%error, "cannot watch a file; its readers will poll"),
            )
            .ok()?;
        self.listeners.lock().entry(path.into()).or_default().push(Arc::clone(&on_change));
        Some(Box::new(Subscription { notifier: self.clone(), path: path.into(), on_change }))
    }
}

struct Subscription {
    notifier: Notifier,
    path: PathBuf,
    on_change: OnChange,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut watcher = self.notifier.watcher.lock();
        let mut listeners = self.notifier.listeners.lock();
        let Some(others) = listeners.get_mut(&self.path) else { return };
        others.retain(|other| !Arc::ptr_eq(other, &self.on_change));
        if others.is_empty() {
            listeners.remove(&self.path);
            drop(listeners);
            // This fails only if the file is gone, and then so is the watch.
            let _ = watcher.unwatch(&self.path);
        }
    }
}
