use std::future::pending;
use std::sync::atomic::AtomicU64;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// `answer` is given the number of the call, from 0. The counter has how many calls there were.
fn cache<F>(
    answer: impl Fn(u64) -> F + Send + Sync + 'static,
) -> (Arc<CredentialCache>, Arc<AtomicU64>)
where
    F: Future<Output = Result<Issued, BoxError>> + Send + 'static,
{
    let calls = Arc::<AtomicU64>::default();
    let counter = Arc::clone(&calls);
    let callback = move || answer(counter.fetch_add(1, Ordering::Relaxed)).boxed();
    (CredentialCache::new(Box::new(callback), 10 * SECOND), calls)
}

fn token(number: u64, lifetime: Option<Duration>) -> Result<Issued, BoxError> {
    Ok(Issued { user: "ada".into(), password: format!("token-{number}"), lifetime })
}

#[tokio::test(start_paused = true)]
async fn many_connections_share_one_call_at_the_start_and_after_a_refusal() {
    let (cache, calls) = cache(async |call| {
        sleep(SECOND).await;
        token(call, None)
    });
    let first = join_all((0..100).map(|_| cache.get())).await.remove(0).unwrap();
    sleep(3600 * SECOND).await;
    let dial_again = async |_| {
        cache.report_refusal(&first);
        cache.get().await.unwrap().password.clone()
    };
    assert_eq!(join_all((0..100).map(dial_again)).await, ["token-1"; 100]);
    sleep(3600 * SECOND).await;
    assert_eq!(dial_again(0).await, "token-1", "a late refusal of the old token changes nothing");
    assert_eq!(calls.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn the_callback_is_asked_at_half_of_the_lifetime_and_at_most_once_a_second() {
    for (lifetime, wait) in [(600 * SECOND, 300 * SECOND), (Duration::ZERO, SECOND)] {
        let (cache, _) = cache(move |call| async move { token(call, Some(lifetime)) });
        let began = Instant::now();
        assert_eq!(cache.next_unapproved().await.password, "token-1");
        assert_eq!(began.elapsed(), wait);
    }
    for lifetime in [None, Some(Duration::MAX), Some(Duration::from_secs(u64::MAX / 4))] {
        let (cache, calls) = cache(move |call| async move { token(call, lifetime) });
        assert!(timeout(86_400 * SECOND, cache.next_unapproved()).await.is_err());
        assert_eq!(calls.load(Ordering::Relaxed), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_has_not_changed_is_not_sent_again() {
    let (cache, _) = cache(async |call| token(call / 5, Some(20 * SECOND)));
    let began = Instant::now();
    assert_eq!(cache.next_unapproved().await.password, "token-1");
    assert_eq!(began.elapsed(), 50 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn endless_refusals_slow_the_calls_down() {
    let (cache, calls) = cache(async |call| token(call, None));
    for _ in 0..1000 {
        cache.report_refusal(&cache.get().await.unwrap());
        sleep(SECOND / 10).await;
    }
    // At 0, 1, 3, 7 and 15 s, and then every 10 s.
    assert_eq!(calls.load(Ordering::Relaxed), 13);
}

#[tokio::test(start_paused = true)]
async fn a_callback_that_fails_panics_or_hangs_is_called_again() {
    let (cache, _) = cache(|call| {
        assert_ne!(call, 2, "hunter2");
        async move {
            match call {
                1 => Err("the vault is sealed".into()),
                3 => panic!("hunter2"),
                4 => pending().await,
                _ => token(call, Some(SECOND)),
            }
        }
    });
    cache.get().await.unwrap();
    for cause in ["failed: the vault is sealed", "panicked", "panicked", "answer within 10s"] {
        sleep(10 * SECOND).await;
        assert_eq!(cache.get().await.unwrap().password, "token-0");
        let failure = cache.failure().unwrap().to_string();
        assert!(failure.ends_with(cause), "{failure}");
    }
    assert_eq!(cache.next_unapproved().await.password, "token-5");
    assert!(cache.failure().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_does_not_hold_up_a_connection_while_the_secret_is_valid() {
    let (cache, calls) = cache(async |call| match call {
        0 => token(0, Some(100 * SECOND)),
        _ => pending().await,
    });
    assert!(timeout(51 * SECOND, cache.next_unapproved()).await.is_err());
    assert_eq!(calls.load(Ordering::Relaxed), 2);
    assert_eq!(cache.get().now_or_never().unwrap().unwrap().password, "token-0");
}

#[tokio::test(start_paused = true)]
async fn an_open_connection_gets_only_approved_secrets_of_its_own_user() {
    let (cache, _) = cache(async |call| {
        let user = if call == 1 { "bob" } else { "ada" }.into();
        Ok(Issued { user, ..token(call, Some(SECOND))? })
    });
    let mut updates = cache.updates_after(cache.get().await.unwrap());
    cache.approve(cache.next_unapproved().await);
    let second_of_ada = cache.next_unapproved().await;
    assert!(updates.next().now_or_never().is_none());
    cache.approve(second_of_ada);
    assert_eq!(updates.next().await.unwrap().password, "token-2");
}
