//! `warren topology`

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error};
use crate::topology::{self, Image};
use crate::{Topology, secret};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write a commented topology, and a secret beside it; overwrite nothing
    Init(Source),
    /// Explain every mistake in a topology, or draw the paths of its messages
    Check {
        #[command(flatten)]
        source: Source,
        /// How to draw the paths
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        graph: Graph,
    },
    /// Print a Compose file with one container for each node
    Compose {
        #[command(flatten)]
        source: Source,
        /// The image that the containers run
        #[arg(long, value_name = "NAME", default_value = "warren:local")]
        image: String,
        /// Have Compose build that image from Warren's sources, in this folder relative to the Compose file
        #[arg(long, value_name = "DIR")]
        build: Option<String>,
    },
}

#[derive(clap::Args)]
pub(super) struct Source {
    /// The file that describes the cluster
    #[arg(default_value = "topology.toml")]
    file: PathBuf,
    /// The same, spelled as for `warren node`
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    topology: Option<PathBuf>,
}

impl Source {
    fn path(&self) -> &Path {
        self.topology.as_ref().unwrap_or(&self.file)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Graph {
    /// For a terminal
    Text,
    /// For Graphviz
    Dot,
}

pub(super) fn run(command: Command) -> Result<(), Error> {
    let output = match command {
        Command::Init(source) => init(source.path())?,
        Command::Check { source, graph } => {
            let topology = Topology::read(source.path())?;
            match graph {
                Graph::Text => format!("The topology has no mistakes.\n\n{}", topology.to_text()),
                Graph::Dot => topology.to_dot(),
            }
        }
        Command::Compose { source, image, build } => {
            let text = topology::read_text(source.path())?;
            let topology = Topology::parse(&text, source.path())?;
            let file = text.parse().context(source.path().display())?;
            topology.to_compose(file, &Image { name: &image, sources: build.as_deref() })
        }
    };
    io::stdout().write_all(output.as_bytes()).context("cannot print")
}

fn init(path: &Path) -> Result<String, Error> {
    let shown = path.display();
    match File::create_new(path).and_then(|mut file| file.write_all(topology::TEMPLATE.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(Error(format!("{shown} exists, and was left as it is; name another file")));
        }
        written => written.context(format_args!("cannot write {shown}"))?,
    }
    let secret = Topology::parse(topology::TEMPLATE, path)?.secret_file;
    let done = if secret::create_if_missing(&secret)? { "Wrote" } else { "Kept" };
    Ok(format!("Wrote {shown}\n{done} {}\nRun it with: warren cluster up --topology {shown}\n", secret.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn init_writes_a_cluster_that_can_start_and_overwrites_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second, secret] = ["a.toml", "b.toml", "cluster.secret"].map(|name| folder.path().join(name));
        init(&first).unwrap();
        Topology::read(&first).unwrap().node("front-1").unwrap();
        let key = fs::read(&secret).unwrap();

        fs::write(&first, "mine").unwrap();
        assert!(init(&first).unwrap_err().0.contains("a.toml exists"));
        assert!(init(&second).unwrap().contains("Kept"));
        assert_eq!((fs::read_to_string(first).unwrap().as_str(), fs::read(secret).unwrap()), ("mine", key));
    }
}
