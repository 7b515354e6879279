use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{self, PartType};
use crate::remote::Resolver;
use crate::step::AnyStep;
use crate::{Config, Family, Result, Step};

type Types = BTreeMap<&'static str, Arc<dyn Any + Send + Sync>>;

/// Every step, part and resolver that a binary knows. Clones are cheap.
///
/// Registering a name again replaces the earlier type.
#[derive(Clone, Default)]
pub struct Registry {
    families: Arc<BTreeMap<TypeId, Types>>,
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
        let types = Arc::make_mut(&mut self.families).entry(TypeId::of::<F>()).or_default();
        types.insert(P::NAME, Arc::new(PartType::new(upcast)));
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
        self.families.get(&TypeId::of::<F>()).into_iter().flat_map(|types| types.keys().copied())
    }

    pub(crate) fn part_type<F: Family + ?Sized>(&self, name: &str) -> Option<&PartType<F>> {
        self.families.get(&TypeId::of::<F>())?.get(name)?.downcast_ref()
    }

    pub(crate) fn resolvers(&self) -> &BTreeMap<&'static str, Arc<dyn Resolver>> {
        &self.resolvers
    }
}
