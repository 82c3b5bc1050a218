//! The operations, as methods of [`Api`](crate::Api), with what they take and give.
//!
//! A view's fields have RabbitMQ's names and meanings, and its JSON is RabbitMQ's reply.

#![expect(missing_docs, reason = "only the fields that RabbitMQ lacks need a word")]

mod bindings;
mod client_views;
mod clients;
mod dead_letters;
mod exchanges;
mod figures;
mod health;
mod inspect;
mod limits;
mod messages;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queue_view;
mod queues;
mod shovels;
mod users;
mod vhosts;

pub use bindings::{BindingEnds, BindingView, BindingsOf, DestinationType, NewBinding};
pub use client_views::{ChannelDetails, ChannelView, ConnectionDetails, ConnectionView, ConsumerView, QueueName};
pub use clients::ClientsOf;
pub use dead_letters::{Left, MAX_RETURNED_MESSAGES, Return, ReturnTo, Returned};
pub(crate) use exchanges::real_name;
pub use exchanges::{ExchangeView, NewExchange};
pub use figures::{Depth, Paced};
pub use health::{Check, Health};
pub use limits::LimitsView;
pub use messages::{AckMode, Encoding, Fetch, MessageView, NewMessage};
pub use overview::{ListenerView, ObjectTotals, Overview};
pub(crate) use parameters::cluster_name;
pub use parameters::{GlobalParameterView, ParameterView};
pub use permissions::{Grants, PermissionView, TopicPermissionView};
pub use policies::PolicyView;
pub use queue_view::{QueueCounts, QueueView, Replicas};
pub use queues::{DeleteQueue, NewQueue};
pub use shovels::{ShovelCounts, ShovelView};
pub(crate) use shovels::{check_room as check_shovel_room, find as find_shovel};
pub use users::{Password, UserView};
pub use vhosts::{NewVhost, VhostMetadata, VhostView};
