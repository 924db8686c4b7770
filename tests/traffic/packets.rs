//! Asking `whoami` from a machine or a client, and reading its answers.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    process::Command,
    time::{Duration, Instant},
};

use cloudgate_tests::{
    PATIENCE,
    process::{command, run},
};

/// So many that each of three nodes gets one, in all but one of ten million tries.
const CONNECTIONS: usize = 45;

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use scripts/test traffic"))
}

/// A program in the network namespace of a machine or a client.
pub fn on(host: &str, program: &str) -> Command {
    let mut nsenter = command("nsenter");
    nsenter.arg(format!("--net=/run/netns/{host}")).arg(program);
    nsenter
}

#[derive(Debug, Default)]
pub struct Answers {
    pub failures: usize,
    /// The failures to which nothing came back, not even a reset.
    pub timeouts: usize,
    /// The host names that answered.
    pub servers: BTreeSet<String>,
    /// The client's addresses, as they saw them.
    pub sources: BTreeSet<String>,
}

impl Answers {
    pub fn read(output: &str) -> Self {
        let mut answers = Self::default();
        for line in output.lines() {
            match line.split_once(' ').unwrap_or_else(|| panic!("whoami printed {output}")) {
                ("failed", why) => {
                    answers.failures += 1;
                    answers.timeouts += usize::from(why.contains("timed out"));
                }
                (server, source) => {
                    answers.servers.insert(server.into());
                    answers.sources.insert(source.into());
                }
            }
        }
        answers
    }

    /// Whether none failed, and exactly these answered.
    pub fn are_from(&self, servers: &[impl AsRef<str>]) -> bool {
        self.failures == 0 && self.servers.iter().eq(servers.iter().map(AsRef::as_ref))
    }
}

/// A client, and where it sends its questions.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub from: &'static str,
    pub protocol: &'static str,
    pub to: SocketAddr,
}

impl Path {
    pub fn tcp(from: &'static str, address: &str, port: u16) -> Self {
        Self { from, protocol: "tcp", to: SocketAddr::new(address.parse().unwrap(), port) }
    }

    pub fn udp(from: &'static str, address: &str, port: u16) -> Self {
        Self { protocol: "udp", ..Self::tcp(from, address, port) }
    }

    pub async fn ask(self) -> Answers {
        let mut whoami = on(self.from, &variable("WHOAMI"));
        whoami.args(["ask", self.protocol, &self.to.to_string(), &CONNECTIONS.to_string()]);
        let (code, output) = run(&mut whoami).await;
        assert!(code == Some(0) && output.lines().count() == CONNECTIONS, "{self:?}: {output}");
        Answers::read(&output)
    }

    /// Asks until the answers are right, since probes and kube-proxy take their time.
    #[track_caller]
    pub fn until(self, are_right: impl Fn(&Answers) -> bool) -> impl Future<Output = Answers> {
        let caller = std::panic::Location::caller();
        async move {
            let deadline = Instant::now() + PATIENCE;
            loop {
                let answers = self.ask().await;
                if are_right(&answers) {
                    return answers;
                }
                assert!(Instant::now() < deadline, "{caller}: {self:?} still gets {answers:?}");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }

    #[track_caller]
    pub fn served_by(self, servers: &[impl AsRef<str>]) -> impl Future<Output = Answers> {
        self.until(|answers| answers.are_from(servers))
    }

    /// For a change that must have no effect, even after the probes have had their time.
    pub async fn stays_served_by(self, servers: &[impl AsRef<str>]) {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let answers = self.ask().await;
        assert!(answers.are_from(servers), "{self:?} gets {answers:?}");
    }

    #[track_caller]
    pub fn closed(self) -> impl Future<Output = Answers> {
        self.until(|answers| answers.servers.is_empty())
    }

    /// For a path that must never have been open.
    pub async fn assert_closed(self) {
        let answers = self.ask().await;
        assert!(answers.servers.is_empty(), "{self:?} gets {answers:?}");
    }
}
