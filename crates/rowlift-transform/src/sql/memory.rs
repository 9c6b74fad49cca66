//! How a query's operators share `--memory`.

use std::fmt;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

/// Operators that can spill share the limit evenly, and a hash join that outgrows it fails so that another kind is
/// tried. The rest hold a few batches each, and the engine would give up if they were refused one, so they may overdraw.
#[derive(Debug)]
pub struct Budget {
    fair: FairSpillPool,
    limit: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { fair: FairSpillPool::new(limit), limit }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for Budget {
    fn name(&self) -> &str {
        "budget"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer)
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer)
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional)
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink)
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        const OVERDRAFT: usize = 32 << 20;
        const LEAST_SHARE: usize = 4 << 20;
        let (consumer, wanted) = (reservation.consumer(), reservation.size() + additional);
        let may_overdraw = match consumer.can_spill() {
            true => reservation.size() == 0 || wanted <= LEAST_SHARE,
            false => !consumer.name().starts_with("HashJoin") && wanted <= OVERDRAFT.max(self.limit / 4),
        };
        self.fair
            .try_grow(reservation, additional)
            .or_else(|refusal| may_overdraw.then(|| self.grow(reservation, additional)).ok_or(refusal))
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}
