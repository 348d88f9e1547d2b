//! Keep balances in a SQLite file, exactly once: `cargo run --example sqlite_sink [URL [FILE]]`
//!
//! Each batch's rows and its last offset are one transaction, and the pipeline resumes from that
//! offset. So no crash can apply a deposit twice. With no FILE it uses a scratch one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch::{BoxError, Client, Event, Failure, Start};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Deposit {
    account: String,
    cents: i64,
}

#[derive(Clone)]
struct Database(Arc<Mutex<Connection>>);

impl Database {
    fn open(path: &std::path::Path) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS balances (account TEXT PRIMARY KEY, cents INTEGER NOT NULL);
             CREATE TABLE IF NOT EXISTS offsets (part INTEGER PRIMARY KEY, resume_at INTEGER NOT NULL);
             CREATE TABLE IF NOT EXISTS redriven (part INTEGER, at INTEGER, PRIMARY KEY (part, at));",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// SQLite blocks, so it runs beside tokio's workers.
    async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        let locked = move || work(&mut *self.0.lock().map_err(|_| "an earlier call panicked")?);
        tokio::task::spawn_blocking(locked).await?
    }
}

fn resume_at(connection: &Connection, partition: u32) -> Result<Option<u64>, BoxError> {
    let query = "SELECT resume_at FROM offsets WHERE part = ?1";
    let offset: Option<i64> =
        connection.query_row(query, [partition], |row| row.get(0)).optional()?;
    Ok(offset.map(u64::try_from).transpose()?)
}

fn apply(connection: &mut Connection, deposits: &[Event<Deposit>]) -> Result<(), BoxError> {
    let Some(last) = deposits.last() else { return Ok(()) };
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // An earlier call may have committed after it was given up for lost.
    let from = resume_at(&transaction, last.partition())?.unwrap_or(0);
    for deposit in deposits {
        // A dead letter that comes back lies below the stored offset, so it needs a record of its own.
        let place = (deposit.partition(), i64::try_from(deposit.offset())?);
        let is_new = match deposit.is_redriven() {
            true => {
                transaction.execute("INSERT OR IGNORE INTO redriven VALUES (?1, ?2)", place)? == 1
            }
            false => deposit.offset() >= from,
        };
        if !is_new {
            continue;
        }
        transaction.execute(
            "INSERT INTO balances VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cents = cents + ?2",
            (&deposit.account, deposit.cents),
        )?;
    }
    let next = i64::try_from(from.max(last.offset() + 1))?;
    transaction.execute("REPLACE INTO offsets VALUES (?1, ?2)", (last.partition(), next))?;
    Ok(transaction.commit()?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (mut arguments, scratch) = (std::env::args().skip(1), tempfile::tempdir()?);
    let client = Client::connect(arguments.next().unwrap_or("memory:".into())).await?;
    let database =
        Database::open(&arguments.next().map_or(scratch.path().join("bank.db"), Into::into))?;

    let deposits = client.stream("deposits").partitions(4).json::<Deposit>().create().await?;
    // With sequences, running this again publishes nothing twice.
    let producer = deposits.producer().name("bank").await?;
    for number in 0..30_000 {
        let deposit = Deposit { account: format!("account-{}", number % 3), cents: 100 };
        producer.event(&deposit).key(&deposit.account).sequence(number).send().await?;
    }
    producer.close().await?;

    let (asked, written) = (database.clone(), database.clone());
    deposits
        .group("balances")
        .resume_from(move |gain| {
            let asking =
                asked.clone().run(move |connection| resume_at(connection, gain.partition()));
            async { Ok(asking.await?.map_or(Start::First, Start::Offset)) }
        })
        .for_each_batch(500, Duration::from_millis(50), move |batch| {
            let writing = written.clone().run(move |connection| apply(connection, &batch));
            async { writing.await.map_err(Failure::from) }
        })
        .run_to_end()
        .await?;

    let printing = database.run(|connection| {
        let mut balances = connection.prepare("SELECT account, cents FROM balances ORDER BY 1")?;
        for row in balances.query_map([], |row| <(String, i64)>::try_from(row))? {
            let (account, cents) = row?;
            println!("{account}: {cents} cents");
        }
        Ok(())
    });
    printing.await
}
