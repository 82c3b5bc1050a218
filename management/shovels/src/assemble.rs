//! Makes a shovel of ramps, as its parameter says.

use std::path::Path;
use std::sync::Arc;

use warren_access::Dialer;
use warren_catalog::{Json, JsonObject, Parameter};
use warren_ramps::{Broker, BrokerSink, BrokerSource, Endpoint, GiveUp, Options, Rewrite, Shovel, Until, tls_config};
use warren_show::json;

use crate::spec::Reconnect;
use crate::{End, Permit, Spec, Uri};

/// Several times a system's whole bundle of authorities. A larger file is refused.
const MAX_PEM_BYTES: u64 = 4 * 1024 * 1024;

/// All that one run of a shovel is made from.
pub(crate) struct Parts {
    pub parameter: Arc<Parameter>,
    pub spec: Spec,
    pub permit: Permit,
    pub cluster: String,
    pub dialer: Dialer,
}

impl Parts {
    /// It reads the files that the URIs name, so it may block.
    pub fn assemble(self, until: Until) -> Result<Shovel, String> {
        let Self { parameter, spec, permit, .. } = &self;
        let source = BrokerSource::new(self.broker(&spec.source)?, spec.source.at.clone());
        let sink = BrokerSink::new(self.broker(&spec.sink)?, spec.sink.at.clone());
        let rewrite = Rewrite {
            properties: spec.properties.clone(),
            forwarded: (spec.adds_forward_headers.then(|| json::to_table(&self.forward_header())).transpose())
                .map_err(|why| why.to_string())?,
            timestamp: spec.adds_timestamp,
            // The front would refuse each message that bears another user's name.
            move_user_id: spec.sink.uri().local_vhost().is_some() && !permit.may_impersonate,
        };
        let name = format!("Shovel {}", parameter.name);
        let mut options = Options { name, window: spec.window, until, rewrite, ..Options::default() };
        match spec.reconnect {
            Reconnect::BackingOff => {}
            Reconnect::After(delay) => (options.min_delay, options.max_delay) = (delay, delay),
            Reconnect::Never => options.give_up = GiveUp::Always,
        }
        Ok(Shovel::new(source.consumer_arguments(spec.consumer_arguments.clone()), sink, options))
    }

    fn broker<T>(&self, end: &End<T>) -> Result<Broker, String> {
        let Some(vhost) = end.uri().local_vhost() else {
            return end.uris().iter().map(endpoint).collect::<Result<_, _>>().map(Broker::remote);
        };
        let (dialer, user) = (self.dialer.clone(), self.permit.user.clone());
        Ok(Broker::local(vhost, move || {
            let (dialer, user) = (dialer.clone(), user.clone());
            async move { dialer.stream(&user).await }
        }))
    }

    /// Its entry in each message's `x-shovelled`.
    fn forward_header(&self) -> JsonObject {
        let [from, to] = [self.spec.source.uri(), self.spec.sink.uri()].map(Uri::to_string);
        let fields = [
            ("shovelled-by", self.cluster.as_str()),
            ("shovel-type", "dynamic"),
            ("shovel-name", &self.parameter.name),
            ("shovel-vhost", &self.parameter.vhost),
            ("src-uri", &from),
            ("dest-uri", &to),
        ];
        fields.into_iter().chain(self.spec.names()).map(|(key, value)| (key.to_owned(), Json::from(value))).collect()
    }
}

fn endpoint(Uri { endpoint, files, .. }: &Uri) -> Result<Endpoint, String> {
    if files.paths().next().is_none() {
        return Ok(endpoint.clone());
    }
    files.paths().try_for_each(|path| check_file(path))?;
    let identity = files.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path()));
    let tls = tls_config(files.authorities.as_deref(), identity).map_err(|why| why.to_string())?;
    Ok(Endpoint { tls: Some(Arc::new(tls)), ..endpoint.clone() })
}

/// Reading a device or a pipe might never end.
fn check_file(path: &Path) -> Result<(), String> {
    match path.metadata() {
        Ok(file) if file.is_file() && file.len() <= MAX_PEM_BYTES => Ok(()),
        Ok(_) => Err(format!("{} is not a plain file of at most {MAX_PEM_BYTES} bytes", path.display())),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}
