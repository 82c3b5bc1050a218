//! Warren's front role: AMQP client connections.
