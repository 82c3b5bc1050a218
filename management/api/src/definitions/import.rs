//! Checks files as a whole, and then has the catalog make all that is in them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use tokio::task::spawn_blocking;
use warren_catalog::{Candidates, CheckedImport, Client, Definitions, Fault, Import, ImportError};
use warren_show::text::{self, counted};

use super::fields::{Fields, Findings};
use super::notes::{Notes, Place, Source};
use super::translate::{LISTS, Translator};
use crate::{Error, Result};

/// The largest file: room for two million bindings as RabbitMQ writes them. It is read whole; a larger one is refused.
pub const MAX_DEFINITIONS_BYTES: usize = 512 * 1024 * 1024;

/// The fields of a file that only describe it.
const PREAMBLE: &[&str] = &[
    "rabbit_version",
    "rabbitmq_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
    "metadata",
    "limits",
];

/// Where the topology lets a queue go, by its vhost and its name.
pub type Placement = Arc<dyn Fn(&[u8], &[u8]) -> Candidates + Send + Sync>;

/// What a node needs to import definitions.
#[derive(Clone)]
pub struct Importer {
    /// Its catalog.
    pub catalog: Client,
    /// Its topology's rules.
    pub placement: Placement,
    /// Imported queues are dealt out over this many shards of their nodes.
    pub shards: u16,
}

/// A file of definitions.
#[derive(Clone)]
pub(super) struct File {
    pub name: Option<String>,
    pub bytes: Bytes,
}

#[derive(Clone, Default)]
pub(super) struct Wish {
    /// The vhost that everything goes into, whatever the files say.
    pub vhost: Option<String>,
    /// Who imports, and gets full permissions in each new vhost.
    pub user: Option<String>,
    pub dry_run: bool,
}

/// What an import has done, or would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Imported {
    /// How many things of each list now are as the file says.
    pub counts: BTreeMap<&'static str, u64>,
    /// The same as a sentence.
    pub summary: String,
    /// What was left out or will have no effect, each with its place in the file.
    pub warnings: Vec<String>,
}

struct Plan {
    import: CheckedImport,
    places: Vec<Place>,
    report: Imported,
}

impl Importer {
    /// `definitions` are the present ones. A refusal names each problem on a line of its own.
    pub(super) async fn import(&self, files: Vec<File>, definitions: Definitions, wish: Wish) -> Result<Imported> {
        let (importer, planned, dry_run) = (self.clone(), files.clone(), wish.dry_run);
        let plan = spawn_blocking(move || importer.plan(&sources(&planned)?, &definitions, &wish));
        let Plan { import, places, report } = plan.await.map_err(Error::unavailable)??;
        if dry_run {
            return Ok(report);
        }
        let Err(error) = self.catalog.import(import).await else { return Ok(report) };
        let (ImportError::Refused(faults) | ImportError::Overtaken(faults)) = &error else {
            return Err(Error::unavailable(error));
        };
        Err(refusal(&error.to_string(), Notes::default(), faults, &places, &sources(&files)?))
    }

    fn plan(&self, sources: &[Source<'_>], definitions: &Definitions, wish: &Wish) -> Result<Plan> {
        let mut translator = Translator {
            importer: self,
            wish,
            definitions,
            import: Import::default(),
            places: Vec::new(),
            echoes: HashSet::new(),
            shovels: None,
        };
        let (mut findings, mut lists) = (Findings::default(), Vec::new());
        for (file, source) in (0..).zip(sources) {
            let mut fields = Fields::new(source.text, Place { file, ..Place::default() }, findings);
            if fields.open(source.text) && !LISTS.iter().any(|list| fields.has(list.name)) {
                fields.refuse("these are no definitions: there is no list such as `vhosts`, `users` or `queues`");
            }
            fields.skip(PREAMBLE);
            lists.push(LISTS.each_ref().map(|list| {
                let items = fields.list(list.name).unwrap_or_default();
                if wish.vhost.is_none() || list.is_of_vhost || items.is_empty() {
                    return items;
                }
                fields.warn(format_args!("`{}` is left out of an import into one vhost", list.name));
                Vec::new()
            }));
            fields.close();
            findings = fields.findings;
        }

        let mut counts = [0; LISTS.len()];
        for (position, list) in LISTS.iter().enumerate() {
            for ((file, source), lists) in (0..).zip(sources).zip(&mut lists) {
                let mut fields = Fields::new(source.text, Place { file, ..Place::default() }, findings);
                for (number, item) in (0..).zip(std::mem::take(&mut lists[position])) {
                    fields.place.item = Some((&list.name, number));
                    if fields.open(item.get()) {
                        counts[position] += u64::from((list.read)(&mut translator, &mut fields).is_some());
                        fields.close();
                    }
                }
                findings = fields.findings;
            }
        }

        translator.finish();
        let (Translator { import, places, echoes, .. }, Findings { problems, warnings }) = (translator, findings);
        match import.check(definitions) {
            Ok(import) if problems.count() == 0 => {
                Ok(Plan { import, places, report: report(counts, warnings.lines(sources), wish.dry_run) })
            }
            checked => {
                let mut faults = checked.err().unwrap_or_default();
                faults.retain(|fault| !echoes.contains(fault.refusal.reason()));
                Err(refusal("nothing was imported", problems, &faults, &places, sources))
            }
        }
    }
}

fn sources(files: &[File]) -> Result<Vec<Source<'_>>> {
    fn source(File { name, bytes }: &File) -> Result<Source<'_>> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            let name = name.as_deref().unwrap_or("the file");
            Error::bad_request(format_args!(
                "nothing was imported: line {line} of {name} is not UTF-8; save it as that"
            ))
        })?;
        Ok(Source { name: name.as_deref(), text: text.trim_start_matches('\u{feff}') })
    }
    files.iter().map(source).collect()
}

/// If only the cluster's state is in the way, the same files may pass later.
fn refusal(outcome: &str, mut problems: Notes, faults: &[Fault], places: &[Place], sources: &[Source<'_>]) -> Error {
    let may_pass = problems.count() == 0 && faults.iter().all(|fault| fault.refusal.code == 541);
    for Fault { position, refusal } in faults {
        problems.add(places.get(*position).copied().unwrap_or_default(), refusal.reason());
    }
    let reason = format!("{outcome}: {}\n{}", counted(problems.count(), "problem"), problems.lines(sources).join("\n"));
    if may_pass { Error::unavailable(reason) } else { Error::bad_request(reason) }
}

fn report(counts: [u64; LISTS.len()], warnings: Vec<String>, dry_run: bool) -> Imported {
    let lists = || LISTS.iter().zip(counts);
    let parts = Vec::from_iter(lists().filter(|(_, count)| *count > 0).map(|(list, count)| match count {
        1 => format!("1 {}", list.noun),
        _ => format!("{} {}", text::count(count), list.name.replace('_', " ")),
    }));
    let things = if parts.is_empty() { "nothing".into() } else { parts.join(", ") };
    let summary = format!("{} {things}", if dry_run { "would import" } else { "imported" });
    Imported { counts: lists().map(|(list, count)| (list.name, count)).collect(), summary, warnings }
}

impl Imported {
    pub(super) fn log(&self, from: &str) {
        self.warnings.iter().for_each(|warning| tracing::warn!("definitions {from}: {warning}"));
        tracing::info!("definitions {from}: {}", self.summary);
    }
}
