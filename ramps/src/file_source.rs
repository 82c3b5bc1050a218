//! Reads a message from each line of a file, or of standard input.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use crate::encoding::Decode;
use crate::message::MAX_BODY_BYTES;
use crate::{Fault, FaultKind, Message, Order, Receipt, Run, Source, SourcePort};

/// About how much is read, and decoded, ahead of the window.
const CHUNK_BYTES: usize = 128 * 1024;
/// The longest line: room for the largest body in base64. The source fails at a longer one.
const MAX_LINE_BYTES: u64 = 2 * MAX_BODY_BYTES as u64;

type Chunk = VecDeque<(Receipt, Message)>;

/// Lines as a source. It ends at the end of its input, or at the first bad line, and changes no file.
#[derive(Clone)]
pub struct FileSource {
    path: Option<PathBuf>,
    decoder: Arc<dyn Decode>,
    first_line: u64,
}

impl FileSource {
    /// Reads the file at `path`, or else standard input, and passes over the lines before `first_line`.
    pub fn new(path: Option<PathBuf>, decoder: impl Decode, first_line: u64) -> Self {
        Self { path, decoder: Arc::new(decoder), first_line }
    }

    /// Sends the input on, until it ends, a line is bad or nobody listens. What came before a bad line is sent.
    fn read(&self, chunks: &mpsc::Sender<Result<Chunk, Fault>>) -> Result<(), String> {
        let input: Box<dyn Read> = match &self.path {
            Some(path) => Box::new(File::open(path).map_err(|why| format!("cannot read {}: {why}", path.display()))?),
            None => Box::new(io::stdin()),
        };
        let (mut input, mut line, mut chunk) = (BufReader::with_capacity(CHUNK_BYTES, input), Vec::new(), Chunk::new());
        for number in 1.. {
            line.clear();
            let decoded = match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) if number < self.first_line => return Err(format!("there is no line {}", self.first_line)),
                Ok(0) => break,
                Ok(size) if size as u64 == MAX_LINE_BYTES => Err(format!("it is over {} MiB", MAX_LINE_BYTES >> 20)),
                Ok(_) if number < self.first_line => Ok(None),
                Ok(_) => self.decoder.decode(&line),
                Err(why) => Err(why.to_string()),
            };
            let result = decoded.map(|message| chunk.extend(message.map(|message| (number, message))));
            // Nothing is held back while the next line is awaited.
            if (result.is_err() || !input.buffer().contains(&b'\n'))
                && chunks.blocking_send(Ok(std::mem::take(&mut chunk))).is_err()
            {
                break;
            }
            result.map_err(|why| format!("line {number}: {why}"))?;
        }
        Ok(())
    }
}

impl Source for FileSource {
    fn run(&mut self, mut port: SourcePort) -> Run<'_> {
        let (this, (sender, mut chunks)) = (self.clone(), mpsc::channel(1));
        tokio::task::spawn_blocking(move || {
            this.read(&sender).or_else(|why| sender.blocking_send(Err(FaultKind::Input.because(why))))
        });
        Box::pin(async move {
            port.ready(None);
            let mut chunk = Chunk::new();
            loop {
                port.give(|| chunk.pop_front());
                tokio::select! {
                    biased;
                    order = port.recv() => if order == Order::Stop { return Ok(()) },
                    next = chunks.recv(), if chunk.is_empty() => match next {
                        Some(next) => chunk = next?,
                        None => return Ok(()),
                    },
                }
            }
        })
    }

    fn unit(&self) -> Option<&'static str> {
        Some("line")
    }
}
