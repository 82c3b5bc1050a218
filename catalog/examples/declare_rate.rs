//! Measures the catalog alone, in the directory given: `cargo run --release -p warren-catalog --example declare_rate DIR`.

use std::time::Instant;

use futures_util::future::try_join_all;
use warren_catalog::{Bind, Catalog, Client, Config, DeclareQueue, Refusal, Request, Roles, Target};
use warren_proto::{SessionId, VhostId};

/// Declares durable queues and binds each, one request at a time.
async fn pairs(client: &Client, vhost: VhostId, prefix: String, count: usize) -> Result<(), Refusal> {
    for number in 0..count {
        let declare =
            DeclareQueue { vhost, name: format!("{prefix}-{number}").into(), durable: true, ..Default::default() };
        let bind = Bind {
            vhost,
            source: "amq.direct".into(),
            destination: Target::Queue(declare.name.clone()),
            key: declare.name.clone(),
            arguments: Default::default(),
            connection: declare.connection,
        };
        client.submit(Request::DeclareQueue(declare)).await?;
        client.submit(Request::Bind(bind)).await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data = tempfile::tempdir_in(std::env::args().nth(1).ok_or("name a directory on the disk to measure")?)?;
    for (session, clients, total) in [(1, 1, 5000), (2, 100, 100_000), (3, 1, 5000)] {
        let started = Instant::now();
        let (catalog, mut cursor) = Catalog::start(Config {
            name: "warren".into(),
            session: SessionId(session),
            roles: Roles { front: true, router: true, queue: true },
            data: Some(data.path().into()),
            ..Config::default()
        })?;
        let (client, mut view) = (catalog.client(), warren_catalog::Definitions::default());
        client.lease().held().await;
        let start_up = started.elapsed();
        view.catch_up(&mut cursor);
        drop(cursor);
        let vhost = view.vhost(b"/").ok_or("no default vhost")?.id;

        let started = Instant::now();
        try_join_all((0..clients).map(|it| pairs(&client, vhost, format!("{session}-{it}"), total / clients))).await?;
        let rate = total as f64 / started.elapsed().as_secs_f64();
        println!("started in {start_up:.0?}, then {total} pairs from {clients} at a time: {rate:.0} pairs/s");
        catalog.stop();
    }
    Ok(())
}
