//! The commands for daily work, as someone at a shell runs them.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Cluster, step, warren};

/// An environment that points at a cluster's first front.
#[derive(Clone)]
pub struct Shell {
    folder: std::path::PathBuf,
    variables: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: Vec<u8>,
    pub errors: String,
}

impl Cluster {
    pub fn shell(&self) -> Shell {
        let shell = Shell { folder: self.folder().into(), variables: Vec::new() };
        let http = self.http(self.nodes_with("front")[0]);
        shell.with("WARREN_URL", &format!("http://{http}")).with("AMQP_URL", &format!("amqp://{}", self.first_front()))
    }
}

impl Shell {
    pub fn with(&self, variable: &'static str, value: &str) -> Self {
        let mut shell = self.clone();
        shell.variables.push((variable, value.into()));
        shell
    }

    pub fn as_user(&self, name: &str, password: &str) -> Self {
        self.with("WARREN_USER", name).with("WARREN_PASSWORD", password)
    }

    /// `warren` with these arguments, which have spaces between them and none inside.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::from(warren(&Vec::from_iter(line.split(' '))));
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.folder).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(line).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        // A command that fails need not read it all.
        let write = async move { drop(pipe.write_all(input.as_ref()).await) };
        let output = step(line, async { tokio::join!(write, child.wait_with_output()).1.unwrap() }).await;
        Ran {
            code: output.status.code().unwrap(),
            out: output.stdout,
            errors: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// What a command prints, which must succeed.
    pub async fn ok(&self, line: &str) -> String {
        self.feed(line, "").await.text()
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line).await).unwrap()
    }

    /// Runs a command that must end with this code, and say this.
    pub async fn fails(&self, line: &str, code: i32, says: &str) {
        self.feed(line, "").await.failed(code, says);
    }
}

impl Ran {
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, 0, "{}", self.errors);
        String::from_utf8(self.out).unwrap()
    }

    #[track_caller]
    pub fn failed(&self, code: i32, says: &str) {
        assert!(self.code == code && self.errors.contains(says), "{} {}", self.code, self.errors);
    }
}
