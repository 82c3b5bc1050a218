//! A node's HTTP ports, and what is served on them.

use warren_access::{Reception, Tls};
use warren_management::{Api, Listener, Monitor};
use warren_runtime::Thread;

use super::Node;
use super::port::Port;
use crate::error::{Context, Error};

/// The ports are bound first, so that a clash shows before anything has started.
pub(super) struct HttpPorts(Vec<(&'static str, Port, Reception)>);

impl HttpPorts {
    pub(super) fn bind(node: &Node) -> Result<Self, Error> {
        let (proxy, mut ports) = (node.security.http_proxy_protocol == Some(true), Vec::new());
        if let Some(address) = &node.http {
            ports.push(("http", Port::bind(address, "HTTP clients")?, Reception { proxy, tls: None }));
        }
        if let Some(address) = &node.security.https {
            let reception = Reception { proxy, tls: Some(node.security.http_tls()?) };
            ports.push(("https", Port::bind(address, "HTTP clients with TLS")?, reception));
        }
        Ok(Self(ports))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn tls(&self) -> Option<Tls> {
        self.0.iter().find_map(|(_, _, reception)| reception.tls.clone())
    }

    /// Serves on a thread of its own, if there is any port. Only a front has an API.
    pub(super) fn open(self, monitor: Monitor, api: Option<Api>) -> Result<Option<Thread>, Error> {
        if self.is_empty() {
            return Ok(None);
        }
        let mut listeners = Vec::new();
        for (scheme, port, reception) in self.0 {
            let socket = port.open()?;
            let address = socket.local_addr().context("cannot tell the HTTP port's address")?;
            let served = if api.is_some() { "the console, the API and metrics" } else { "metrics and health" };
            tracing::info!("serving {served} at {scheme}://{address}");
            monitor.observer.add_listener(scheme, address);
            listeners.push(Listener { socket, reception });
        }
        let thread = Thread::start("http", async move || {
            api.clone().map(Api::follow_catalog).map(tokio::spawn);
            let routes = || {
                let Some(api) = api else { return monitor.router() };
                let routes = monitor.router();
                #[cfg(feature = "console")]
                let routes = routes.merge(warren_console::router(api.clone()));
                routes.merge(warren_management::router(api))
            };
            if let Err(error) = warren_management::serve(listeners, routes).await {
                tracing::error!("cannot serve HTTP: {error}");
            }
        });
        thread.map(Some).context("cannot start the thread for HTTP")
    }
}
