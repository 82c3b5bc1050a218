//! One child process, with its output in files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::until_some;

/// The binary under test: the one that Cargo built for this run, unless `WARREN_BIN` names another.
pub fn warren(arguments: &[&str]) -> Command {
    let built = env!("CARGO_BIN_EXE_warren-under-test");
    let mut command = Command::new(std::env::var_os("WARREN_BIN").unwrap_or_else(|| built.into()));
    command.args(arguments);
    command
}

/// Killed when dropped. If that is because its test failed, its output is shown.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Output is appended to `folder/name.{out,err}`, so a restarted node keeps its history.
    pub fn spawn(mut command: Command, folder: &Path, name: &str) -> Self {
        let [stdout, stderr] = ["out", "err"].map(|kind| folder.join(format!("{name}.{kind}")));
        let append = |path| File::options().create(true).append(true).open(path).unwrap();
        command.current_dir(folder).stdin(Stdio::null()).stdout(append(&stdout)).stderr(append(&stderr));
        Self { child: command.spawn().expect("the binary should start"), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// SIGSTOP. Other threads run on until the one that takes the signal gets a core, so this waits for them all.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let stopped_or_gone = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped_or_gone).unwrap();
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn children(&self) -> Vec<Pid> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten();
        let list = String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))));
        list.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().unwrap())).collect()
    }

    /// `kill -9`, also of its children.
    pub fn kill(&mut self) {
        if self.status().is_none() {
            for child in self.children() {
                let _ = kill_process(child, Signal::KILL); // It may have ended since it was listed.
            }
            self.child.kill().unwrap();
            self.child.wait().unwrap();
        }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until_some("a process to exit", async || self.status()).await
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap_or_default()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = self.status().map_or("running".to_owned(), |status| status.to_string());
            eprintln!("---- {} ({state})\n{}", self.stdout.with_extension("").display(), self.output());
        }
        self.kill();
    }
}
