//! `cargo xtask chaos`: storms of seeded faults on the testbed, each followed by a calm in which
//! the promises are checked. docs/chaos.md describes it.

mod backups;
mod blame;
mod blows;
mod calm;
mod clients;
mod faults;
mod history;
mod journal;
mod leaks;
mod person;
mod schedule;
mod sight;
mod subject;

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

use self::journal::Journal;
use self::schedule::{Act, Fault, Happening};
use self::subject::Subject;
use testkit::harness::Harness;
use testkit::testbed::{self, Access};

/// Names the executable to the process inside the testbed.
const EXECUTABLE: &str = "CHAOS_EXECUTABLE";
const LONGEST_STORM: Duration = Duration::from_secs(150);

#[derive(clap::Args)]
pub struct Options {
    /// Decides which faults and changes come, and when
    #[arg(long)]
    seed: u64,
    /// No storm goes on after this long. The last checks take some minutes more
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    minutes: u64,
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
struct Stage {
    journal: Arc<Journal>,
    sight: sight::Sight,
    blows: blows::Blows,
}

struct Campaign<'a> {
    t: &'a Harness,
    executable: PathBuf,
    stage: Arc<Stage>,
    subjects: Vec<Arc<Subject>>,
    key: backups::Key,
    tally: RefCell<Tally>,
}

#[derive(Default)]
struct Tally {
    faults: BTreeMap<Fault, usize>,
    misses: BTreeMap<Fault, usize>,
    changes: usize,
    /// The URIs of the snapshots that were restored.
    restored: BTreeSet<String>,
    replays: usize,
    slowest_calm: Duration,
    /// The memory of each manager's process at its first calm in a role.
    weights: BTreeMap<String, f64>,
}

impl Tally {
    /// A fault may find no victim, but one that never strikes is broken.
    fn blunt_fault(&self) -> Option<String> {
        let is_blunt = |(fault, misses): &(&Fault, &usize)| {
            !self.faults.contains_key(fault) && (**misses >= 10 || self.faults.is_empty())
        };
        let (fault, misses) = self.misses.iter().find(is_blunt)?;
        Some(format!("{fault:?} never struck in {misses} tries"))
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
    let names = ('a'..).take(options.clusters.into());
    let campaign = Campaign {
        t: &t,
        executable,
        stage: Arc::new(Stage {
            sight: sight::Sight::start(&t, &journal),
            journal,
            blows: blows::Blows::default(),
        }),
        subjects: Vec::from_iter(names.map(|name| Arc::new(Subject::new(name.into())))),
        key: backups::Key::generate(),
        tally: RefCell::default(),
    };
    let outcome = campaign.wage(options).await;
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
    fn subject(&self, act: &Act) -> &Subject {
        &self.subjects[act.cluster % self.subjects.len()]
    }

    async fn wage(&self, options: &Options) -> Result<()> {
        self.create_secrets().await?;
        let before = self.inventory().await?;
        self.create_clusters().await?;
        for subject in &self.subjects {
            self.t.wait_ready(person::CLUSTER, &subject.name).await?;
        }
        let first_cas = try_join_all(self.subjects.iter().map(|it| self.trusted(it))).await?;
        let clients = (self.subjects.iter()).map(|subject| clients::start(&self.stage, subject));
        let clients = Vec::from_iter(clients);
        let weathered = tokio::select! {
            outcome = self.weather(options) => outcome,
            never = self.tend_all() => match never {},
        };
        drop(clients);

        let mut findings = Vec::from_iter(weathered.err().map(|error| format!("{error:#}")));
        for subject in &self.subjects {
            let found = self.judge(subject).into_iter();
            findings.extend(found.map(|finding| format!("{}: {finding}", subject.name)));
        }
        findings.extend(self.tally.borrow().blunt_fault());
        ensure!(findings.is_empty(), "{}", findings.join("\n"));
        for subject in &self.subjects {
            self.audit_writes(subject).await?;
            self.audit_last_backup(subject).await?;
        }
        let subjects = self.subjects.iter().zip(&first_cas);
        try_join_all(subjects.map(|(subject, ca)| self.audit_requests(subject, ca))).await?;
        self.audit_deletion(&before).await
    }

    async fn weather(&self, options: &Options) -> Result<()> {
        try_join_all(self.subjects.iter().map(|subject| self.converge(subject))).await?;
        let mut rng = fastrand::Rng::with_seed(options.seed);
        // Each cluster meets something every 8 s, which leaves the operator time to react.
        let pace = Duration::from_secs(8) / u32::from(options.clusters);
        let mut left = Duration::from_secs(60 * options.minutes);
        while !left.is_zero() {
            let start = Instant::now();
            // Drawn whole, so that the time left does not change what a seed brings.
            let mut acts = schedule::storm(&mut rng, LONGEST_STORM, pace, &options.without);
            acts.retain(|act| act.at < left);
            let outcomes = join_all(acts.iter().map(|act| self.perform(act, start))).await;
            outcomes.into_iter().collect::<Result<()>>()?;
            self.calm().await?;
            left = left.saturating_sub(start.elapsed());
        }
        Ok(())
    }

    async fn perform(&self, act: &Act, start: Instant) -> Result<()> {
        sleep_until(start + act.at).await;
        match act.what {
            Happening::Fault(fault) => {
                let struck = self.inject(fault, act).await?;
                let Tally { faults, misses, .. } = &mut *self.tally.borrow_mut();
                *if struck { faults } else { misses }
                    .entry(fault)
                    .or_default() += 1;
            }
            Happening::Change(change) => {
                let taken = self.change(change, act).await;
                self.tally.borrow_mut().changes += usize::from(taken);
            }
        }
        Ok(())
    }

    async fn calm(&self) -> Result<()> {
        let (journal, start) = (&self.stage.journal, Instant::now());
        journal.say("", "--- the faults have ended");
        try_join_all(self.subjects.iter().map(async |subject| {
            self.converge(subject).await?;
            journal.say(&subject.name, "--- converged");
            {
                let slowest = &mut self.tally.borrow_mut().slowest_calm;
                *slowest = start.elapsed().max(*slowest);
            }
            self.audit_writes(subject).await?;
            self.audit_backups(subject).await?;
            for finding in self.judge(subject) {
                journal.say(&subject.name, format!("FINDING: {finding}"));
            }
            anyhow::Ok(())
        }))
        .await?;
        let weights = self.weigh_managers().await?;
        let faults: usize = self.tally.borrow().faults.values().sum();
        journal.say("", format!("--- {faults} faults so far; {weights}"));
        Ok(())
    }

    async fn tend_all(&self) -> Infallible {
        loop {
            for subject in &self.subjects {
                if let Err(error) = self.tend(subject).await {
                    (self.stage.journal).record(&subject.name, "missed", format!("{error:#}"));
                }
            }
            sleep(Duration::from_secs(2)).await;
        }
    }

    fn summary(&self) -> String {
        let tally = self.tally.borrow();
        let records = Vec::from_iter(self.subjects.iter().map(|subject| subject.record()));
        let sum = |count: fn(&subject::Record) -> usize| -> usize {
            records.iter().map(|record| count(record)).sum()
        };
        let unexplained = records.iter().map(|it| it.judge.longest_unexplained);
        format!(
            "{} faults: {:?}\n\
             {} changes, and {} stops and changes of voters by the operator\n\
             {} operations; {} acknowledged writes kept, and {} lost with a quorum of disks, in {} recoveries\n\
             {} losses of quorum; the longest time without a fault to explain one: {:.1} s\n\
             {} snapshots and {} folders restored; the slowest convergence: {:.0?}\n",
            tally.faults.values().sum::<usize>(),
            tally.faults,
            tally.changes,
            sum(|record| record.judge.steps),
            sum(|record| record.operations.len()),
            sum(|record| record.owed().len()),
            sum(|record| record.forfeited.len()),
            sum(|record| record.recoveries),
            sum(|record| record.judge.outages),
            unexplained.fold(0.0, f64::max),
            tally.restored.len(),
            tally.replays,
            tally.slowest_calm,
        )
    }
}
