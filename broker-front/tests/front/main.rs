//! The front's logic on virtual time, with the test playing the client, the other roles and the catalog.
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

/// The method `$module.$method` with these fields, and defaults for the rest.
macro_rules! method {
    ($class:ident, $module:ident::$method:ident $(, $field:ident: $value:expr)*) => {{
        use warren_amqp::protocol::{AMQPClass, $module};
        #[allow(unused_mut)]
        let mut method = $module::$method::default();
        $(method.$field = $value;)*
        AMQPClass::$class($module::AMQPMethod::$method(method))
    }};
}

mod connections;
mod consuming;
mod failover;
mod moving;
mod outages;
mod pressure;
mod publishing;
mod rig;
mod unwanted;
