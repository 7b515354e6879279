//! One step on several ranks. The leader runs the pipeline as usual, and a step may call the others in.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use engine_ranks::{Ranks, World};
use engine_workspace::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Use;
use crate::identity::{self, View};
use crate::plan::{Instance, Node};
use crate::{Console, Context, Engine, Error, Plan, Point, Result, machine};

/// A step's place among the ranks.
#[derive(Default)]
pub(crate) struct Crew {
    role: Role,
    /// Once the ranks are at work: what this one may use of a host that it shares with others.
    pub share: OnceLock<Share>,
}

#[derive(Default)]
enum Role {
    #[default]
    Alone,
    Leader(World, Order),
    Follower(Ranks),
}

pub(crate) struct Share {
    pub cores: usize,
    pub ranks_on_host: u64,
}

/// What another rank needs, beside the pipeline, to run the leader's step.
#[derive(Serialize, Deserialize)]
struct Order {
    name: String,
    id: String,
    key: Digest,
    /// The config, with the values that it takes from other results.
    written: Value,
    links: Vec<Resolution>,
}

/// What a link of the config turned out to point at.
#[derive(Serialize, Deserialize)]
struct Resolution {
    path: Option<PathBuf>,
    key: Option<Value>,
    points: Option<Vec<Point>>,
}

impl Crew {
    /// The crew of a step whose links are resolved.
    pub fn led_from(world: Option<&World>, node: &Node, instance: &Instance, key: Digest) -> Self {
        let Some(world) = world else { return Self::default() };
        let links = instance.links.iter().map(|link| Resolution {
            path: link.path.get().cloned(),
            key: link.key.get().cloned(),
            points: link.points.get().cloned(),
        });
        let (name, id, written) = (node.name.clone(), node.id.clone(), Value::clone(&instance.written));
        let order = Order { name, id, key, written, links: links.collect() };
        Self { role: Role::Leader(world.clone(), order), ..Self::default() }
    }
}

impl Context {
    /// The number of processes that `mpirun` or `srun` started for [`on_ranks`](Self::on_ranks); else 1.
    pub fn rank_count(&self) -> usize {
        match &self.crew.role {
            Role::Alone => 1,
            Role::Leader(world, _) => world.count(),
            Role::Follower(ranks) => ranks.count(),
        }
    }

    /// Does `work` on up to `most` ranks together. A step may call it once.
    ///
    /// The other ranks run the step from its start up to this call. What they write, save or say is thrown
    /// away. If one fails, the next meeting of the [`Ranks`] does on all.
    pub fn on_ranks<T>(&self, most: usize, work: impl FnOnce(&Ranks) -> Result<T>) -> Result<T> {
        match &self.crew.role {
            Role::Leader(world, order) if most > 1 => {
                world.lead(most.min(world.count()), &serde_json::to_vec(order)?, |ranks| {
                    let outcome = self.share_host(&ranks).and_then(|()| work(&ranks));
                    ranks.leave(&farewell(&outcome));
                    // The signal may have reached only another rank so far.
                    self.interrupt.fetch_or(outcome.as_ref().is_err_and(Error::is_interrupted), Relaxed);
                    outcome
                })
            }
            Role::Follower(ranks) => self.share_host(ranks).and_then(|()| work(ranks)),
            _ => work(&Ranks::default()),
        }
    }

    /// Launchers often bind several ranks to the same cores, or bind none. Those split what they see.
    fn share_host(&self, ranks: &Ranks) -> Result<()> {
        let (host, cores) = (machine::host_name(), machine::core_set());
        let places = ranks.all_gather("start", format!("{host}\n{cores}").as_bytes())?;
        let places: Vec<_> = places.iter().map(|place| String::from_utf8_lossy(place)).collect();
        let neighbours =
            places.iter().filter_map(|place| place.split_once('\n')).filter(|(it, _)| *it == host);
        let ranks_on_cores = 1 + neighbours.clone().filter(|(_, theirs)| *theirs == cores).count();
        self.crew.share.get_or_init(|| Share {
            cores: (machine::cores() / ranks_on_cores).max(1),
            ranks_on_host: 1 + neighbours.count() as u64,
        });
        Ok(())
    }
}

impl Engine {
    /// Serves the leader of `world` until it has no more work. `plan` plans the step of the given name.
    pub fn follow(
        &self,
        world: &World,
        interrupt: &Arc<AtomicBool>,
        mut plan: impl FnMut(&str) -> Result<Plan>,
    ) {
        world.follow(|order, ranks| {
            let mut obey = || {
                let order: Order = serde_json::from_slice(order)?;
                let (instance, folder) = (order.instance(&plan(&order.name)?)?, tempfile::tempdir()?);
                let engine = Engine { console: Console::default(), ..self.clone() };
                let mut context =
                    Context::apart(order.name, &instance, engine, folder.path(), interrupt.clone());
                std::fs::create_dir(context.output())?;
                context.crew.role = Role::Follower(ranks.clone());
                let asked = instance.options.step_resources.cores().map_or(usize::MAX, usize::from);
                context.cores.store(asked.min(instance.step.max_cores()).min(machine::cores()), Relaxed);
                instance.step.run(&context)
            };
            ranks.leave(&farewell(&obey()));
        });
    }
}

impl Order {
    /// The step, ready to run, if this rank's `plan` and program make the same of it as the leader's.
    fn instance(&self, plan: &Plan) -> Result<Instance> {
        let differs = |what: String| {
            Error::new(what).hint("all ranks need the same program, arguments, pipeline and input files")
        };
        let node = plan.nodes.iter().find(|node| node.name == self.name).expect("it was planned by its name");
        if node.id != self.id {
            return Err(differs(format!("it holds the step {}, and rank 0 holds {}", node.id, self.id)));
        }
        let instance = Instance::parse(&plan.engine.registry, &self.written.clone().into())?;
        let own = node.instance.links.iter().filter(|link| link.usage != Use::Value);
        for ((link, own), Resolution { path, key, points }) in instance.links.iter().zip(own).zip(&self.links)
        {
            // Files are where this rank has hashed them, and results where the leader has them.
            link.learn_from(own);
            path.clone().map(|path| link.path.set(path));
            key.clone().map(|key| link.key.set(key));
            points.clone().map(|points| link.points.set(points));
        }
        if identity::digest(&instance.counted(View::Key)?) != self.key {
            return Err(differs("it gives the step another key than rank 0".into()));
        }
        Ok(instance)
    }
}

fn farewell<T>(outcome: &Result<T>) -> String {
    match outcome {
        Ok(_) => "ended the step early".into(),
        Err(error) => format!("failed on {}: {error}", machine::host_name()),
    }
}
