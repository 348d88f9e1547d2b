//! The conformance suite on each backend.

use anabranch_testkit::{Rig, conformance_suite};

mod file {
    use super::*;

    conformance_suite!(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        on Rig::on_disk()
    );
}

mod memory {
    use super::*;

    conformance_suite!(
        #[tokio::test(start_paused = true)]
        on Rig::in_memory()
    );
}

mod gaps {
    use super::*;

    conformance_suite!(
        #[tokio::test(start_paused = true)]
        on Rig::in_memory().with_gaps()
    );
}
