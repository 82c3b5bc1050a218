//! An AMQP 0-9-1 broker taken apart into fronts, routers and queue nodes.
