//! From an event's key to its partition.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;
use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::choice::choose;
use crate::{Error, ErrorKind, NameKind, Result, panic_message};

/// The seed that RabbitMQ's Java, Go, .NET and Rust clients use.
const RABBITMQ_MURMUR3_SEED: u32 = 104_729;

/// A partitioner's identity, as it is recorded with a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionerId {
    /// See [`Partitioner::xxh3`].
    Xxh3,
    /// See [`Partitioner::murmur3`].
    Murmur3,
    /// The name given to [`Partitioner::custom`].
    Custom(String),
    /// The broker matches each key against its partitions' binding keys.
    BindingKey,
}

impl fmt::Display for PartitionerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Xxh3 => f.write_str("xxh3"),
            Self::Murmur3 => f.write_str("murmur3"),
            Self::Custom(name) => write!(f, "custom:{name}"),
            Self::BindingKey => f.write_str("binding-key"),
        }
    }
}

type PartitionFn = dyn Fn(&[u8], u32) -> u32 + Send + Sync;

/// The rule that places keys on partitions.
///
/// It is recorded with the stream, because two rules on one stream would break key order without
/// any error. It parses from `xxh3` and `murmur3`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// use anabranch::Partitioner;
///
/// let by_initial = Partitioner::custom("initial", |key, partitions| {
///     u32::from(key.first().copied().unwrap_or(0)) % partitions
/// });
/// client.stream("customers").partitioner(by_initial).create().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Partitioner {
    id: PartitionerId,
    function: Option<Arc<PartitionFn>>,
}

impl Partitioner {
    /// XXH3-64 of the key with seed 0, modulo the partition count. The embedded log's default.
    pub fn xxh3() -> Self {
        Self::recorded(PartitionerId::Xxh3)
    }

    /// 32-bit MurmurHash3 of the key with seed 104729, modulo the partition count, as in
    /// RabbitMQ's Java, Go, .NET and Rust stream clients. The default on RabbitMQ.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(local: Client, broker: Client) -> Result<()> {
    /// // Each with the other backend's default.
    /// local.stream("orders").partitioner(Partitioner::murmur3()).create().await?;
    /// broker.stream("clicks").partitioner(Partitioner::xxh3()).create().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn murmur3() -> Self {
        Self::recorded(PartitionerId::Murmur3)
    }

    /// Your own function from a key and the partition count to a partition.
    ///
    /// Only `name` is recorded with the stream, so every producer has to give the same function
    /// under that name. Readers and groups do not need it.
    pub fn custom(
        name: impl Into<String>,
        function: impl Fn(&[u8], u32) -> u32 + Send + Sync + 'static,
    ) -> Self {
        Self { id: PartitionerId::Custom(name.into()), function: Some(Arc::new(function)) }
    }
}

#[doc(hidden)]
impl Partitioner {
    /// The partitioner of a stream that was opened without naming one.
    pub fn recorded(id: PartitionerId) -> Self {
        Self { id, function: None }
    }

    pub fn id(&self) -> &PartitionerId {
        &self.id
    }

    pub fn check_name(&self) -> Result<()> {
        match &self.id {
            PartitionerId::Custom(name) => NameKind::Partitioner.check(name),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn partition_of(&self, key: &[u8], partitions: u32) -> Result<u32> {
        match self.id {
            PartitionerId::Xxh3 => Ok(reduce(xxh3_64(key), partitions)),
            PartitionerId::Murmur3 => {
                Ok(murmur3::murmur3_32_of_slice(key, RABBITMQ_MURMUR3_SEED) % partitions)
            }
            PartitionerId::Custom(_) | PartitionerId::BindingKey => {
                self.call_custom(key, partitions)
            }
        }
    }

    /// Whether it places keys with a function of the user's.
    #[doc(hidden)]
    pub fn has_function(&self) -> bool {
        self.function.is_some()
    }

    fn call_custom(&self, key: &[u8], partitions: u32) -> Result<u32> {
        let Some(function) = &self.function else {
            return Err(Error::invalid(format!(
                "keys are placed by the partitioner {self}; open the stream with \
                 Partitioner::custom under that name, or name a partition"
            )));
        };
        let chosen =
            catch_unwind(AssertUnwindSafe(|| function(key, partitions))).map_err(|panic| {
                let message =
                    format!("the partitioner {self} panicked: {}", panic_message(&*panic));
                Error::new(ErrorKind::Handler, message)
            });
        match chosen? {
            partition if partition < partitions => Ok(partition),
            partition => Err(Error::invalid(format!(
                "the partitioner {self} chose partition {partition}, but the last is {}",
                partitions - 1
            ))),
        }
    }
}

/// Where a keyless event with a sequence goes, so that sending it again reaches the same partition.
pub fn partition_of_sequence(producer: &str, sequence: u64, partitions: u32) -> u32 {
    reduce(xxh3_64_with_seed(producer.as_bytes(), sequence), partitions)
}

#[inline]
fn reduce(hash: u64, partitions: u32) -> u32 {
    match partitions.is_power_of_two() {
        true => hash as u32 & (partitions - 1),
        false => (hash % u64::from(partitions)) as u32,
    }
}

impl FromStr for Partitioner {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, "partitioner", &[Self::xxh3(), Self::murmur3()])
    }
}

impl fmt::Display for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Partitioner({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each key's XXH3-64 and MurmurHash3, from the Python packages xxhash and mmh3.
    const HASHES: [(&str, u64, u64); 6] = [
        ("a", 16_629_034_431_890_738_719, 1_086_686_554),
        ("abc", 8_696_274_497_037_089_104, 3_409_700_625),
        ("hello1", 17_660_578_908_884_908_323, 284_792_890),
        ("order-12345", 8_173_020_774_117_002_673, 1_456_230_338),
        ("日本語", 1_296_689_438_140_682_423, 2_590_674_018),
        ("550e8400-e29b-41d4-a716-446655440000", 421_870_232_619_748_035, 1_967_132_891),
    ];

    #[test]
    fn keys_land_where_other_languages_put_them() {
        for (key, xxh3, murmur3) in HASHES {
            for count in [1, 3, 7, 16, 1000] {
                let place =
                    |p: Partitioner| u64::from(p.partition_of(key.as_bytes(), count).unwrap());
                assert_eq!(place(Partitioner::xxh3()), xxh3 % u64::from(count), "{key}");
                assert_eq!(place(Partitioner::murmur3()), murmur3 % u64::from(count), "{key}");
            }
        }
    }

    #[test]
    fn a_function_may_not_choose_a_missing_partition() {
        let by_length = Partitioner::custom("length", |key, _| key.len() as u32);
        assert_eq!(by_length.partition_of(b"ab", 3).unwrap(), 2);
        let message = by_length.partition_of(b"abc", 3).unwrap_err().to_string();
        assert!(message.contains("chose partition 3, but the last is 2"), "{message}");
    }

    #[test]
    fn sequences_spread_evenly() {
        let mut counts = [0; 8];
        for sequence in 0..8000 {
            counts[partition_of_sequence("loader", sequence, 8) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
    }
}
