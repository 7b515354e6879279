use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{self, PartType};
use crate::remote::Resolver;
use crate::step::AnyStep;
use crate::{Config, Engine, Family, Result, Source, Step};

/// The members of one family, each a [`PartType`].
#[derive(Clone)]
struct Members {
    types: BTreeMap<&'static str, Arc<dyn Any + Send + Sync>>,
    describe: fn(&Registry, &mut SchemaGenerator) -> FamilySchemas,
}

/// What a pipeline may write for one [`Family`]. Steps are the family `step`.
pub struct FamilySchemas {
    /// Its [name](Family::NAME).
    pub name: &'static str,
    /// Its [default type](Family::DEFAULT_TYPE).
    pub default_type: Option<&'static str>,
    /// The [fields](Family::shared_fields) that each member has beside its own.
    pub shared: Option<Schema>,
    /// Each member's fields, by its type.
    pub members: BTreeMap<&'static str, Schema>,
}

/// Every step, part and resolver that a binary knows. Clones are cheap.
///
/// Registering a name again replaces the earlier type.
#[derive(Clone, Default)]
pub struct Registry {
    families: Arc<BTreeMap<TypeId, Members>>,
    resolvers: Arc<BTreeMap<&'static str, Arc<dyn Resolver>>>,
    extensions: Vec<Extension>,
    /// The steps that one pipeline has of its own.
    own_steps: Arc<BTreeMap<String, Arc<dyn Any + Send + Sync>>>,
}

/// Adds to a registry what one pipeline has of its own, just before that is read.
pub type Extension = fn(&mut Registry, &Engine, &Source) -> Result<()>;

impl Registry {
    /// Adds a step.
    pub fn step<S: Step>(&mut self) -> &mut Self {
        self.part::<dyn AnyStep, S>(|step| step)
    }

    /// Has `extend` called for each pipeline.
    pub fn extension(&mut self, extend: Extension) -> &mut Self {
        self.extensions.push(extend);
        self
    }

    /// Adds a step under a `name` of its own, for an [`Extension`].
    ///
    /// `read` gets its fields verbatim, with their order and with `1.0` as a float. What it makes must count those.
    pub fn step_read_by<S: Step>(
        &mut self,
        name: &str,
        read: impl Fn(&Value) -> Result<S> + Send + Sync + 'static,
    ) -> &mut Self {
        let part_type = PartType::<dyn AnyStep>::read_by(read, |step| step);
        Arc::make_mut(&mut self.own_steps).insert(name.to_owned(), Arc::new(part_type));
        self
    }

    /// Whether a pipeline can name a step of this type.
    pub fn has_step(&self, name: &str) -> bool {
        self.part_type::<dyn AnyStep>(name).is_some()
    }

    pub(crate) fn for_pipeline(engine: &Engine, source: &Source) -> Result<Self> {
        let mut registry = engine.registry.clone();
        engine.registry.extensions.iter().try_for_each(|extend| extend(&mut registry, engine, source))?;
        Ok(registry)
    }

    pub(crate) fn is_verbatim(&self, step: &str) -> bool {
        self.own_steps.contains_key(step)
    }

    /// The [names](Self::names) of a family, with those that the pipeline has of its own.
    pub(crate) fn all_names<F: Family + ?Sized>(&self) -> BTreeSet<&str> {
        let own = self.own_steps.iter().filter(|(_, step)| step.is::<PartType<F>>());
        own.map(|(name, _)| name.as_str()).chain(self.names::<F>().map(|name| name as &str)).collect()
    }

    /// Adds `P` to the family `F`: `registry.part::<dyn Optimizer, Sgd>(|part| part)`.
    ///
    /// The closure is there because Rust cannot express "`P` implements the trait `F`".
    pub fn part<F: Family + ?Sized, P: Config>(&mut self, upcast: fn(Arc<P>) -> Arc<F>) -> &mut Self {
        let new = Members { types: BTreeMap::new(), describe: Self::describe::<F> };
        let members = Arc::make_mut(&mut self.families).entry(TypeId::of::<F>()).or_insert(new);
        members.types.insert(P::NAME, Arc::new(PartType::new(upcast)));
        self
    }

    /// Lets [inputs](crate::Input) be addresses that start with `scheme://`.
    pub fn resolver(&mut self, scheme: &'static str, resolver: impl Resolver + 'static) -> &mut Self {
        Arc::make_mut(&mut self.resolvers).insert(scheme, Arc::new(resolver));
        self
    }

    /// Reads a value that holds [parts](crate::Part), such as the description stored with a model.
    pub fn parse<T: DeserializeOwned>(&self, value: &Value) -> Result<T> {
        config::parse_root(self, &Arc::new(value.clone()), config::parse).map(|(parsed, _)| parsed)
    }

    /// The names registered in a family, sorted.
    pub fn names<F: Family + ?Sized>(&self) -> impl Iterator<Item = &'static str> {
        let all = self
            .families
            .get(&TypeId::of::<F>())
            .into_iter()
            .flat_map(|members| members.types.keys().copied());
        all.filter(|name| self.part_type::<F>(name).is_some_and(|part_type| !part_type.is_hidden))
    }

    /// The schemas of all that is registered, sorted by family.
    ///
    /// A field that holds a [`Part`](crate::Part) has its family's name under the keyword `family`.
    pub fn catalog(&self, generator: &mut SchemaGenerator) -> Vec<FamilySchemas> {
        let mut families: Vec<_> =
            self.families.values().map(|members| (members.describe)(self, generator)).collect();
        families.sort_by_key(|family| family.name);
        families
    }

    fn describe<F: Family + ?Sized>(&self, generator: &mut SchemaGenerator) -> FamilySchemas {
        let shared = F::shared_fields(generator);
        let member = |name| Some((name, (self.part_type::<F>(name)?.schema)(generator)));
        let members = self.names::<F>().filter_map(member).collect();
        FamilySchemas { name: F::NAME, default_type: F::DEFAULT_TYPE, shared, members }
    }

    pub(crate) fn part_type<F: Family + ?Sized>(&self, name: &str) -> Option<&PartType<F>> {
        let own = self.own_steps.get(name).and_then(|step| step.downcast_ref());
        own.or_else(|| self.families.get(&TypeId::of::<F>())?.types.get(name)?.downcast_ref())
    }

    pub(crate) fn resolvers(&self) -> &BTreeMap<&'static str, Arc<dyn Resolver>> {
        &self.resolvers
    }
}
