//! AMQP clients, which speak real frames and write down what they see.

/// The method `$module.$method` with these fields, and defaults for the rest.
macro_rules! method {
    ($class:ident, $module:ident::$method:ident $(, $field:ident: $value:expr)*) => {{
        use warren_amqp::protocol::{AMQPClass, $module};
        #[allow(clippy::needless_update, reason = "some uses name every field")]
        AMQPClass::$class($module::AMQPMethod::$method($module::$method { $($field: $value,)* ..Default::default() }))
    }};
}

mod admin;
mod connection;
mod consumer;
mod publisher;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use admin::{administer, set_up};
pub use consumer::{read_backlog, start_consumers};
pub use publisher::publish;

use crate::cluster::{Cluster, Node};
use crate::entropy::pick;
use crate::faults::Weather;
use crate::history::History;

/// What clients and faults share.
pub struct Stage {
    pub cluster: Rc<Cluster>,
    pub weather: Weather,
    pub history: RefCell<History>,
    is_winding_down: Cell<bool>,
}

impl Stage {
    pub fn new(cluster: Rc<Cluster>, weather: Weather) -> Self {
        Self { cluster, weather, history: RefCell::default(), is_winding_down: false.into() }
    }

    /// Publishers and admins finish what they have begun, and consumers ack whatever they get.
    pub fn wind_down(&self) {
        self.is_winding_down.set(true);
    }

    pub fn is_winding_down(&self) -> bool {
        self.is_winding_down.get()
    }

    pub fn any_front(&self) -> &Rc<Node> {
        pick(self.cluster.nodes.iter().filter(|node| node.roles.front))
    }
}
