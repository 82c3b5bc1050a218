//! Warren's management API: typed operations on a cluster, and RabbitMQ's HTTP API over them.
//!
//! It must never know a role's insides. It reads the catalog's feed, asks the nodes through an observer, and touches
//! exchanges, queues and messages only as an AMQP client of its own front.
//!
//! | Module | Job |
//! | --- | --- |
//! | `api`, `view`, `caller` | What operations share: the handles, the definitions, and who is asking |
//! | `ops` | The operations, which enforce access, and the views that they give |
//! | `list` | Searching, sorting and paging |
//! | `properties_key` | RabbitMQ's name for a binding |
//! | `definitions` | Export and import, also at start-up |
//! | `cluster` | Warren's own: topology, stages and their bottleneck, moves, drains, and the way of a message |
//! | `http` | The server, and thin handlers over the operations |
//! | `metrics` | Prometheus metrics, liveness and readiness, which nodes of every role serve |

mod api;
mod caller;
mod cluster;
mod definitions;
mod error;
mod http;
mod list;
mod loose;
mod metrics;
mod ops;
mod properties_key;
mod view;

pub use api::{Api, Config, Put};
pub use caller::{Caller, Tag};
pub use cluster::{Bottleneck, MoveView, NodePlace, PartitionPlace, Topology, find_bottleneck};
pub use definitions::{DefinitionFiles, Imported, Importer, MAX_DEFINITIONS_BYTES, Placement};
pub use error::{Error, Result};
pub use http::{Listener, Upload, is_cross_site, router, serve};
pub use list::{DEFAULT_PAGE_SIZE, ListQuery, Listing, MAX_PAGE_SIZE, Paging};
pub use metrics::Monitor;
pub use ops::*;
pub use view::View;
pub use warren_show::json;
