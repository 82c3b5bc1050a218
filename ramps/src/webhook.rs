//! Posts each message to a URL.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Url, redirect};
use rustls::ClientConfig;

use crate::encoding::Encode;
use crate::{Fault, FaultKind, Id, Message, Run, Sink, SinkPort, Verdict, Work};

/// An answer is read this far, so that its connection can be used again. One that is longer costs the connection.
const MAX_ANSWER_BYTES: usize = 64 * 1024;

/// An HTTP endpoint as a sink. Any 2xx status confirms a message.
pub struct Webhook {
    /// Where to post. It is never shown, since the path of a webhook is often its secret.
    pub url: Url,
    /// What is sent with every request.
    pub headers: HeaderMap,
    /// Whom to trust.
    pub tls: ClientConfig,
    /// How long a request may take.
    pub timeout: Duration,
    /// How many requests may be out at once. With more than one, messages may pass each other.
    pub concurrency: usize,
    /// What a request's body is.
    pub encoder: Box<dyn Encode>,
}

impl Webhook {
    async fn post(&self, client: &Client, id: Id, message: Arc<Message>) -> Result<(Id, Verdict), Fault> {
        let (mut body, mut headers) = (Vec::new(), self.headers.clone());
        self.encoder.encode(&message, &mut body);
        let (media_type, coding) = self.encoder.media(&message);
        for (name, value) in [(CONTENT_TYPE, Some(media_type)), (CONTENT_ENCODING, coding)] {
            if let Some(value) = value.and_then(|value| HeaderValue::from_bytes(value).ok()) {
                headers.entry(name).or_insert(value);
            }
        }
        let mut answer = match client.post(self.url.clone()).headers(headers).body(body).send().await {
            Ok(answer) => answer,
            Err(error) if error.is_connect() => return Err(FaultKind::Unreachable.because(cause(error))),
            Err(error) => return Ok((id, Verdict::Later(cause(error).into()))),
        };
        let mut size = 0;
        while let (true, Ok(Some(piece))) = (size < MAX_ANSWER_BYTES, answer.chunk().await) {
            size += piece.len();
        }
        let said = format!("the webhook answered {}", answer.status());
        let verdict = match answer.status().as_u16() {
            200..300 => Verdict::Taken,
            401 | 403 | 407 => return Err(FaultKind::Denied.because(said)),
            300..=399 | 404 | 405 | 410 => return Err(FaultKind::NotFound.because(said)),
            408 | 425 | 429 | 500.. => Verdict::Later(said.into()),
            _ => Verdict::Refused(said.into()),
        };
        Ok((id, verdict))
    }
}

impl Sink for Webhook {
    fn run(&mut self, mut port: SinkPort) -> Run<'_> {
        Box::pin(async move {
            let client = Client::builder().tls_backend_preconfigured(self.tls.clone()).timeout(self.timeout);
            let client = client.redirect(redirect::Policy::none()).no_proxy().build();
            let client = client.map_err(|error| FaultKind::Input.because(cause(error)))?;
            let mut out = FuturesUnordered::new();
            port.ready();
            loop {
                tokio::select! {
                    biased;
                    work = port.recv() => match work {
                        Work::Batch(batch) => out.extend(batch.into_iter().map(|(id, it)| self.post(&client, id, it))),
                        Work::Stop => return Ok(()),
                    },
                    Some(answered) = out.next() => port.answer(vec![answered?]),
                }
            }
        })
    }

    fn capacity(&self) -> usize {
        self.concurrency
    }
}

/// The innermost cause, which says the most, and has no URL in it.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    format!("no answer from the webhook: {}", innermost.unwrap_or(&error))
}
