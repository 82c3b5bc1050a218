//! The commands that work through the HTTP API, with one file for each noun.

mod binding;
mod connection;
mod definitions;
mod exchange;
mod limits;
mod permission;
mod policy;
pub(crate) mod queue;
mod route;
pub(crate) mod shovel;
mod user;
mod vhost;

use crate::failure::Result;
use crate::http::Api;
use crate::remote::Action;
use crate::top;

#[derive(clap::Subcommand)]
pub(crate) enum Noun {
    /// Say whether a broker is well, and what it holds
    Status,
    /// Watch every node's stages and the busiest queues, with the bottleneck named
    Top(top::Args),
    /// List, create and delete exchanges
    #[command(subcommand)]
    Exchange(exchange::Verb),
    /// List, create and delete bindings
    #[command(subcommand)]
    Binding(binding::Verb),
    /// Find out where a message would go
    #[command(subcommand)]
    Route(route::Verb),
    /// List and close clients' connections
    #[command(subcommand)]
    Connection(connection::Verb),
    /// List, create, limit and delete vhosts
    #[command(subcommand)]
    Vhost(vhost::Verb),
    /// List, create, change and delete users
    #[command(subcommand)]
    User(user::Verb),
    /// List and set what users may do
    #[command(subcommand)]
    Permission(permission::Verb),
    /// List, set and delete policies
    #[command(subcommand)]
    Policy(policy::Verb),
    /// Export or import definitions, in RabbitMQ's format
    #[command(subcommand)]
    Definitions(definitions::Verb),
}

impl Action for Noun {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::Status => top::status(api).await,
            Self::Top(args) => top::top(api, args).await,
            Self::Exchange(verb) => verb.run(api).await,
            Self::Binding(verb) => verb.run(api).await,
            Self::Route(verb) => verb.run(api).await,
            Self::Connection(verb) => verb.run(api).await,
            Self::Vhost(verb) => verb.run(api).await,
            Self::User(verb) => verb.run(api).await,
            Self::Permission(verb) => verb.run(api).await,
            Self::Policy(verb) => verb.run(api).await,
            Self::Definitions(verb) => verb.run(api).await,
        }
    }
}
