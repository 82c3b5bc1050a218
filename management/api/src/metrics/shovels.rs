//! The metrics of the shovels that a node runs.

use warren_observe::{ShovelReport, ShovelState};

use super::text::{Exposition, Family, families};

const SUMS: &[Family<Vec<ShovelReport>>] = families! { all:
    "rabbitmq_shovel_dynamic" = all.len(), "Lasting shovels that are this node's to run.";
    "warren_shovels_stalled" = all.iter().filter(|it| it.state != ShovelState::Running).count(),
        "Those of them that are not running.";
};

pub(super) const EACH: &[Family<ShovelReport>] = families! { it:
    "warren_shovel_running" = u8::from(it.state == ShovelState::Running), "Whether both its ends are open.";
    "warren_shovel_messages_forwarded_total" = it.forwarded, "Messages that its destination has confirmed.";
    "warren_shovel_messages_pending" = it.pending, "Messages that it has taken and not settled.";
    "warren_shovel_messages_refused_total" = it.refused, "Messages that its destination would not take.";
    "warren_shovel_failures_total" = it.failures, "How often one of its ends has failed.";
};

pub(super) fn add_sums(out: &mut Exposition, shovels: Vec<ShovelReport>) {
    out.add_one(SUMS, "", shovels);
}
