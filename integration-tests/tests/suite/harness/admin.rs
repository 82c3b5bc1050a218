//! What an operator does to a cluster, through the command line.

use std::fs;
use std::path::PathBuf;

use super::*;

/// Where the only partition that has queues is.
#[derive(Debug, PartialEq)]
pub struct Home {
    pub leader: &'static str,
    /// The other replicas, by name.
    pub followers: Vec<&'static str>,
}

impl Cluster {
    /// Starts `warren COMMAND --topology FILE`.
    pub fn start_admin(&self, command: &str) -> Process {
        let mut admin = warren(&Vec::from_iter(command.split(' ')));
        admin.args(["--topology", "topology.toml"]);
        self.spawn(&format!("admin-{}", self.folder().read_dir().unwrap().count()), admin)
    }

    /// Runs such a command, which must succeed, and gives what it printed.
    pub async fn admin(&self, command: &str) -> String {
        let mut process = self.start_admin(command);
        assert!(process.exit().await.success(), "warren {command}");
        process.stdout()
    }

    /// Waits until every node is up and every replica has caught up.
    pub async fn await_whole(&self) {
        self.admin("cluster status --wait").await;
    }

    /// Waits until each partition is led by the node that should lead it, so that no hand-over is still to come.
    pub async fn await_preferred_leaders(&self) {
        let is_settled = |row: &Vec<String>| row[4..] == ["ok"];
        until("the preferred leaders", async || self.status("PARTITION").await.iter().all(is_settled)).await;
    }

    /// The rows of the status table that has this first heading, each split into words.
    pub async fn status(&self, heading: &str) -> Vec<Vec<String>> {
        let status = self.admin("cluster status").await;
        let rows = status.lines().skip_while(|line| !line.starts_with(heading)).skip(1);
        rows.take_while(|row| !row.is_empty()).map(|row| row.split_whitespace().map(String::from).collect()).collect()
    }

    /// How many queues a node serves, and how many it has a replica of.
    pub async fn load(&self, node: &str) -> (u32, u32) {
        let row = self.status("NODE").await.into_iter().find(|row| row[0] == node).expect(node);
        (row[5].parse().unwrap(), row[6].parse().unwrap())
    }

    pub async fn home(&self) -> Home {
        until_some("a leader", async || {
            let rows = Vec::from_iter(self.status("PARTITION").await.into_iter().filter(|row| row[1] != "0"));
            let [row] = &rows[..] else { panic!("the queues are not in one partition: {rows:?}") };
            let leader = self.nodes().into_iter().find(|&node| node == row[2])?;
            let follows = |node: &&str| *node != leader && row[3].split(',').any(|replica| replica == *node);
            Some(Home { leader, followers: self.nodes().into_iter().filter(follows).collect() })
        })
        .await
    }

    pub fn data(&self, node: &str) -> PathBuf {
        self.folder().join("data").join(node)
    }

    /// Kills a node, and deletes its data folder.
    pub fn wipe(&mut self, node: &'static str) {
        self.kill(node);
        fs::remove_dir_all(self.data(node)).unwrap();
    }
}
