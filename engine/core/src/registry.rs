use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{self, PartType};
use crate::remote::Resolver;
use crate::step::AnyStep;
use crate::{Config, Family, Result, Step};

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
}

impl Registry {
    /// Adds a step.
    pub fn step<S: Step>(&mut self) -> &mut Self {
        self.part::<dyn AnyStep, S>(|step| step)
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
        self.families.get(&TypeId::of::<F>())?.types.get(name)?.downcast_ref()
    }

    pub(crate) fn resolvers(&self) -> &BTreeMap<&'static str, Arc<dyn Resolver>> {
        &self.resolvers
    }
}
