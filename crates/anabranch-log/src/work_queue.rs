//! A queue of file work, which a bounded number of threads run back to back.
//!
//! A blocking task per item would cost two wake-ups each, which take longer than a small append, and
//! tokio would start up to 512 threads for them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A runtime's shutdown waits for its blocking tasks, so each task ends after this many items.
const MAX_WORK_PER_TASK: usize = 256;

type Work = Box<dyn FnOnce() + Send>;

pub(crate) struct WorkQueue {
    queue: Arc<Mutex<Queue>>,
    max_workers: usize,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Work>,
    workers: usize,
}

impl WorkQueue {
    pub(crate) fn new(max_workers: usize) -> Self {
        Self { queue: Arc::default(), max_workers }
    }

    /// The receiver fails if `work` panics, or is dropped because a runtime has shut down. That may
    /// be another runtime than the caller's.
    pub(crate) fn add<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (answer, answered) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.waiting.push_back(Box::new(move || drop(answer.send(work()))));
        if queue.workers < self.max_workers {
            queue.workers += 1;
            drop(queue);
            Worker { queue: Arc::clone(&self.queue), has_exited: false }.start();
        }
        answered
    }
}

struct Worker {
    queue: Arc<Mutex<Queue>>,
    has_exited: bool,
}

impl Worker {
    fn start(mut self) {
        tokio::task::spawn_blocking(move || {
            for _ in 0..MAX_WORK_PER_TASK {
                let Some(work) = self.take_or_exit() else { return };
                work();
            }
            self.start();
        });
    }

    fn take_or_exit(&mut self) -> Option<Work> {
        let mut queue = self.queue.lock();
        self.has_exited = queue.waiting.is_empty();
        queue.workers -= usize::from(self.has_exited);
        queue.waiting.pop_front()
    }
}

impl Drop for Worker {
    /// If the last worker panics or is cancelled, it drops the waiting work, so that no caller waits
    /// forever.
    fn drop(&mut self) {
        if !self.has_exited {
            let mut queue = self.queue.lock();
            queue.workers -= 1;
            let abandoned = (queue.workers == 0).then(|| std::mem::take(&mut queue.waiting));
            drop(queue);
            drop(abandoned);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn one_worker_does_all_work_in_order() {
        let (work_queue, done) = (WorkQueue::new(1), Arc::new(Mutex::new(Vec::new())));
        let (open, gate) = mpsc::channel::<()>();
        work_queue.add(move || gate.recv());
        let answers = Vec::from_iter((0..3 * MAX_WORK_PER_TASK).map(|number| {
            let done = Arc::clone(&done);
            work_queue.add(move || done.lock().push(number))
        }));
        drop(open);
        for answer in answers {
            answer.await.unwrap();
        }
        assert_eq!(*done.lock(), Vec::from_iter(0..3 * MAX_WORK_PER_TASK));
    }

    #[tokio::test]
    async fn a_panic_fails_what_waits_and_later_work_runs() {
        let (work_queue, (open, gate)) = (WorkQueue::new(1), mpsc::channel::<()>());
        let panicking = work_queue.add(move || gate.recv().unwrap());
        let waiting = work_queue.add(|| ());
        drop(open);
        assert!(panicking.await.is_err() && waiting.await.is_err());
        assert_eq!(work_queue.add(|| 7).await, Ok(7));
    }

    #[test]
    fn a_runtime_that_has_shut_down_strands_nothing() {
        let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (work_queue, gone) = (WorkQueue::new(1), runtime().handle().clone());
        let entered = gone.enter();
        assert!(work_queue.add(|| ()).blocking_recv().is_err());
        drop(entered);
        assert_eq!(runtime().block_on(async { work_queue.add(|| 7).await }), Ok(7));
    }
}
