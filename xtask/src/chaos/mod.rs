//! `cargo xtask chaos`: phases of seeded faults on the testbed, each followed by a phase in which
//! the guarantees are checked. docs/chaos.md describes it.

mod active;
mod backups;
mod cache;
mod checks;
mod clients;
mod cluster;
mod faults;
mod history;
mod journal;
mod keys;
mod leaks;
mod owner;
mod quorum;
mod schedule;
mod switchover;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use self::cluster::TestCluster;
use self::journal::Journal;
use self::schedule::{Action, ActionKind, Change, Fault};
use testkit::harness::Harness;
use testkit::testbed::{self, Access};

/// Names the executable to the process inside the testbed.
const EXECUTABLE: &str = "CHAOS_EXECUTABLE";
const FAULT_PHASE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Options {
    /// Decides which faults and changes come, and when
    #[arg(long)]
    seed: u64,
    /// No fault is injected after this long. The last checks take some minutes more
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    minutes: u64,
    /// End with the phase that reaches so many, and a downgrade, a key restore, a mirror and a switchover. Fail if none does
    #[arg(long)]
    faults: Option<usize>,
    /// From 3 on, the last has a standby
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=8))]
    clusters: u8,
    /// Faults to leave out
    #[arg(long, value_delimiter = ',')]
    without: Vec<Fault>,
    /// Build the operator optimised
    #[arg(long)]
    release: bool,
    /// Run this static etcd-operator, and build none
    #[arg(long, env = EXECUTABLE)]
    executable: Option<PathBuf>,
}

/// What the clients' tasks share with the campaign.
struct Shared {
    journal: Arc<Journal>,
    cache: cache::Cache,
    active_faults: active::ActiveFaults,
}

struct Campaign<'a> {
    t: &'a Harness,
    executable: PathBuf,
    shared: Arc<Shared>,
    subjects: Vec<Arc<TestCluster>>,
    key: backups::Key,
    editing: tokio::sync::Mutex<()>,
    totals: RefCell<Totals>,
}

#[derive(Default)]
struct Totals {
    faults: BTreeMap<Fault, usize>,
    misses: BTreeMap<Fault, usize>,
    /// How often each was taken, and how often not.
    changes: BTreeMap<Change, [usize; 2]>,
    /// The URIs of the snapshots that were restored.
    restored: BTreeSet<String>,
    replays: usize,
    mirror_replays: usize,
    key_restores: usize,
    downgrades: usize,
    slowest_convergence: Duration,
}

impl Totals {
    fn injected(&self) -> usize {
        self.faults.values().sum()
    }

    /// A fault may find no target, but one that is never injected is broken.
    fn never_injected(&self) -> Option<String> {
        let always_missed = |(fault, misses): &(&Fault, &usize)| {
            !self.faults.contains_key(fault) && (**misses >= 10 || self.faults.is_empty())
        };
        let (fault, misses) = self.misses.iter().find(always_missed)?;
        Some(format!("{fault:?} was never injected in {misses} tries"))
    }

    fn never_taken(&self) -> Option<String> {
        let mut changes = self.changes.iter();
        let (change, [_, misses]) = changes.find(|(_, tries)| tries[0] == 0 && tries[1] >= 10)?;
        Some(format!("{change:?} was never taken in {misses} tries"))
    }
}

/// Only a process inside the testbed reaches Pods, so this one starts itself again there.
pub fn run(options: Options) -> Result<()> {
    if testbed::is_inside() {
        let executable = options.executable.clone().context("no executable")?;
        return tokio::runtime::Runtime::new()?.block_on(run_inside(&options, executable));
    }
    if let Some(obstacle) = testbed::obstacle() {
        anyhow::bail!(obstacle);
    }
    if options.faults.is_some() {
        let newest = testkit::tools::etcd(testkit::tools::Release::Newest)?;
        ensure!(
            newest.number() >= [3, 6, 0] && options.clusters >= 3,
            "--faults demands a downgrade and a switchover: put etcd 3.6 in ETCD_RELEASES, and run three clusters or more"
        );
    }
    let executable = match options.executable {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("find {path:?}"))?,
        None => testbed::build_operator(options.release)?,
    };
    testbed::up()?;
    let mut inside = testbed::command(std::env::current_exe()?)?;
    inside.args(std::env::args_os().skip(1));
    let status = inside.env(EXECUTABLE, executable).status()?;
    ensure!(status.success(), "the campaign failed");
    Ok(())
}

async fn run_inside(options: &Options, executable: PathBuf) -> Result<()> {
    let mut t = Harness::start("chaos", "", Access::Exclusive).await?;
    t.image = testbed::load_operator(&executable)?;
    t.install_manager(json!({"replicaCount": 2})).await?;
    let path = testkit::repository().join(format!("target/chaos/{}.jsonl", options.seed));
    let journal = Arc::new(Journal::create(&path)?);
    let subjects = ('a'..).zip(1..=options.clusters).map(|(name, number)| {
        let has_standby = number == options.clusters.max(3);
        Arc::new(TestCluster::new(name.into(), has_standby))
    });
    let campaign = Campaign {
        t: &t,
        executable,
        shared: Arc::new(Shared {
            cache: cache::Cache::start(&t, &journal),
            journal,
            active_faults: active::ActiveFaults::default(),
        }),
        subjects: subjects.collect(),
        key: backups::Key::generate(),
        editing: Default::default(),
        totals: RefCell::default(),
    };
    let outcome = campaign.run(options).await;
    if outcome.is_err() {
        eprintln!("{}", t.dump().await);
    }
    println!("{}The journal is {}", campaign.summary(), path.display());
    drop(campaign);
    match outcome.is_err() && std::env::var_os("E2E_KEEP").is_some() {
        true => outcome.and(t.keep().await),
        false => outcome.and(t.finish().await),
    }
}

impl Campaign<'_> {
    fn subject(&self, action: &Action) -> &TestCluster {
        &self.subjects[action.cluster % self.subjects.len()]
    }

    fn with_standby(&self) -> Option<&Arc<TestCluster>> {
        self.subjects.iter().find(|it| it.standby().is_some())
    }

    async fn run(&self, options: &Options) -> Result<()> {
        self.create_secrets().await?;
        let before = self.inventory().await?;
        self.create_clusters().await?;
        for subject in &self.subjects {
            self.t.wait_ready(owner::CLUSTER, &subject.name).await?;
        }
        let first_cas = try_join_all(self.subjects.iter().map(|it| self.trusted(it))).await?;
        let clients = (self.subjects.iter()).map(|subject| clients::start(&self.shared, subject));
        let clients = Vec::from_iter(clients);
        let outcome = tokio::select! {
            outcome = self.run_phases(options) => outcome,
            never = self.attend() => match never {},
        };
        drop(clients);

        let mut findings = Vec::from_iter(outcome.err().map(|error| format!("{error:#}")));
        for subject in &self.subjects {
            let found = self.findings(subject).into_iter();
            findings.extend(found.map(|finding| format!("{}: {finding}", subject.name)));
        }
        findings.extend(self.totals.borrow().never_injected());
        findings.extend(self.totals.borrow().never_taken());
        let filled = self.totals.borrow().faults.get(&Fault::FillDisk).copied();
        if filled >= Some(3) && self.shared.cache.crashes_on_full_disks() == 0 {
            findings.push("no member has met a full disk".into());
        }
        ensure!(findings.is_empty(), "{}", findings.join("\n"));
        for subject in &self.subjects {
            self.check_writes(subject).await?;
            self.check_last_backup(subject).await?;
        }
        let subjects = self.subjects.iter().zip(&first_cas);
        try_join_all(subjects.map(|(subject, ca)| self.check_requests(subject, ca))).await?;
        self.check_deletion(&before).await
    }

    async fn run_phases(&self, options: &Options) -> Result<()> {
        try_join_all(self.subjects.iter().map(|subject| self.converge(subject))).await?;
        let mut rng = fastrand::Rng::with_seed(options.seed);
        // Each cluster gets a fault or a change every 8 s, which leaves the operator time to react.
        let pace = Duration::from_secs(8) / u32::from(options.clusters);
        let mut left = Duration::from_secs(60 * options.minutes);
        let lacking = || options.faults.map(|faults| self.lacking(faults));
        while !left.is_zero() && lacking().is_none_or(|it| !it.is_empty()) {
            let start = Instant::now();
            // Drawn whole, so that the time left does not change what a seed brings.
            let mut actions = schedule::fault_phase(&mut rng, FAULT_PHASE, pace, &options.without);
            actions.retain(|action| action.at < left);
            let outcomes = join_all(actions.iter().map(|action| self.perform(action, start))).await;
            outcomes.into_iter().collect::<Result<()>>()?;
            self.check_phase().await?;
            left = left.saturating_sub(start.elapsed());
        }
        let lacking = lacking().unwrap_or_default().join(", ");
        ensure!(lacking.is_empty(), "--minutes ran out before {lacking}");
        Ok(())
    }

    /// What a campaign of so many faults has yet to include.
    fn lacking(&self, faults: usize) -> Vec<&'static str> {
        let totals = self.totals.borrow();
        let switched = self.with_standby().map(|it| it.record().tokens.len());
        let counts = [
            ("the last fault", totals.injected() >= faults),
            ("a downgrade", totals.downgrades > 0),
            ("a key restore", totals.key_restores > 0),
            ("a restore from a mirror", totals.mirror_replays > 0),
            ("a switchover", switched > Some(0)),
        ];
        Vec::from_iter(counts.iter().filter(|it| !it.1).map(|it| it.0))
    }

    async fn perform(&self, action: &Action, start: Instant) -> Result<()> {
        sleep_until(start + action.at).await;
        match action.what {
            ActionKind::Fault(fault) => {
                let injected = self.inject(fault, action).await?;
                let Totals { faults, misses, .. } = &mut *self.totals.borrow_mut();
                *if injected { faults } else { misses }
                    .entry(fault)
                    .or_default() += 1;
            }
            ActionKind::Change(Change::Switchover) if self.with_standby().is_none() => {}
            ActionKind::Change(change) => {
                let taken = self.change(change, action).await;
                let changes = &mut self.totals.borrow_mut().changes;
                changes.entry(change).or_default()[usize::from(!taken)] += 1;
            }
        }
        Ok(())
    }

    async fn check_phase(&self) -> Result<()> {
        let (journal, start) = (&self.shared.journal, Instant::now());
        journal.say("", "--- the faults have ended");
        try_join_all(self.subjects.iter().map(async |subject| {
            self.converge(subject).await?;
            journal.say(&subject.name, "--- converged");
            {
                let slowest = &mut self.totals.borrow_mut().slowest_convergence;
                *slowest = start.elapsed().max(*slowest);
            }
            self.check_writes(subject).await?;
            self.check_key_restores(subject).await?;
            self.check_backups(subject).await?;
            for finding in self.findings(subject) {
                journal.say(&subject.name, format!("FINDING: {finding}"));
            }
            anyhow::Ok(())
        }))
        .await?;
        let memory = self.measure_managers().await?;
        let faults = self.totals.borrow().injected();
        journal.say("", format!("--- {faults} faults so far; {memory}"));
        Ok(())
    }

    /// What the owner does between changes.
    async fn attend(&self) -> Infallible {
        loop {
            for subject in &self.subjects {
                let recovery = self.recover_if_lost(subject).await;
                if let Err(error) = recovery.and(self.continue_switchover(subject).await) {
                    (self.shared.journal).record(&subject.name, "missed", format!("{error:#}"));
                }
            }
            sleep(Duration::from_secs(2)).await;
        }
    }

    fn summary(&self) -> String {
        let totals = self.totals.borrow();
        let records = Vec::from_iter(self.subjects.iter().map(|subject| subject.record()));
        let sum = |count: fn(&cluster::Record) -> usize| -> usize {
            records.iter().map(|record| count(record)).sum()
        };
        let unexplained = records.iter().map(|it| it.checker.longest_unexplained);
        format!(
            "{} faults: {:?}\n\
             {} changes, and {} stops and changes of voters by the operator\n\
             {} downgrades, {} key restores and {} switchovers completed; {} members met a full disk\n\
             {} operations; {} acknowledged writes kept, and {} lost with a quorum of disks, in {} recoveries\n\
             {} losses of quorum; the longest time without a fault to explain one: {:.1} s\n\
             {} snapshots and {} folders restored, {} of them mirrors; the slowest convergence: {:.0?}\n",
            totals.injected(),
            totals.faults,
            (totals.changes.values().map(|[taken, _]| taken)).sum::<usize>(),
            sum(|record| record.checker.steps),
            totals.downgrades,
            totals.key_restores,
            sum(|record| record.tokens.len()),
            self.shared.cache.crashes_on_full_disks(),
            sum(|record| record.operations.len()),
            sum(|record| record.must_hold().len()),
            sum(|record| record.lost_with_quorum.len()),
            sum(|record| record.recoveries),
            sum(|record| record.checker.outages),
            unexplained.fold(0.0, f64::max),
            totals.restored.len(),
            totals.replays,
            totals.mirror_replays,
            totals.slowest_convergence,
        )
    }
}
