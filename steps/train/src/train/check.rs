//! The faults of a training step that show without its data.

use engine_core::{Error, Result, ResultExt};
use engine_nn::Precision;

use super::config::{Select, TrainConfig};
use super::mixture::Mix;
use crate::scoring::check_losses;
use crate::{metric, range};

impl TrainConfig {
    /// Checks each setting's range, and that none contradicts another.
    pub fn validate(&self) -> Result<()> {
        if self.train_steps.is_some() && self.train_epochs.is_some() {
            return Err(Error::new("`train_steps` and `train_epochs` contradict each other")
                .hint("keep one")
                .at("train_epochs"));
        }
        let positive = [
            ("train_epochs", self.train_epochs),
            ("clip_grad_norm", self.clip_grad_norm),
            ("clip_grad_value", self.clip_grad_value),
            ("stall_timeout", Some(self.stall_timeout)),
        ];
        positive
            .into_iter()
            .try_for_each(|(field, value)| value.map_or(Ok(()), |value| range::positive(field, value)))?;
        if let Some(scale) = &self.loss_scale {
            scale.validate().at("loss_scale")?;
            if self.precision != Precision::Fp16 {
                return Err(Error::new("a loss scale is only for `\"precision\": \"fp16\"`").at("loss_scale"));
            }
        }
        if self.init_optimizer && self.init.is_none() {
            return Err(
                Error::new("there is no `init` to take the optimizer's state from").at("init_optimizer")
            );
        }
        if let Some(second) =
            self.callbacks.iter().filter(|callback| callback.traits().averages_weights).nth(1)
        {
            return Err(second.blame(Error::new("only one callback can average the weights")));
        }
        if let Some(metric) = self
            .train_metrics
            .given()
            .and_then(|given| given.iter().find(|metric| metric.direction().is_none()))
        {
            return Err(metric.blame(
                Error::new("the history takes only metrics that are one number").hint("move it to `metrics`"),
            ));
        }
        check_losses(&self.loss)?;
        self.validate_tasks()?;
        if self.validates() { self.validate_metric_names() } else { self.refuse_what_needs_validation() }
    }

    /// Checks the settings against what is known of the steps that they refer to.
    pub fn check(&self) -> Result<()> {
        self.train_metrics.given().map_or(Ok(()), |given| metric::check_distinct(given))?;
        for entry in self.entries() {
            entry.metrics.map_or(Ok(()), metric::check_distinct)?;
            let Some(facts) = entry.dataset.facts() else { continue };
            facts.check_split(entry.train_split).at(entry.train_split_field())?;
            entry
                .validation_splits
                .iter()
                .try_for_each(|split| facts.check_split(split))
                .at(entry.validation_split_field())?;
        }
        let init_facts = self.init.as_ref().and_then(|init| init.facts());
        if self.init_optimizer && init_facts.is_some_and(|facts| !facts.saves_optimizer) {
            return Err(super::init::no_optimizer_state());
        }
        Ok(())
    }

    fn validate_tasks(&self) -> Result<()> {
        let entries = self.entries();
        let names = || entries.iter().filter_map(|entry| entry.name);
        if entries.is_empty() {
            return Err(Error::new("there must be at least one dataset").at("dataset"));
        }
        for (name, task) in &self.tasks {
            let validate = || {
                if !names().any(|known| known == name) {
                    return Err(Error::unknown("dataset", name, names()));
                }
                if task.weight != 1.0 && self.mix != Mix::Weight {
                    return Err(Error::new("a weight is only for `\"mix\": \"weight\"`").at("weight"));
                }
                range::positive("weight", task.weight)?;
                range::not_negative("loss_weight", task.loss_weight)?;
                check_losses(&task.loss)
            };
            validate().map_err(|error| error.at_key(name).at("tasks"))?;
        }
        for entry in &entries {
            let splits = entry.validation_splits;
            if let Some((_, repeated)) =
                splits.iter().enumerate().find(|(index, split)| splits[..*index].contains(split))
            {
                return Err(
                    Error::new(format!("`{repeated}` is listed twice")).at(entry.validation_split_field())
                );
            }
        }
        Ok(())
    }

    /// Refuses a name that no task could have. Once the task is known, the name is checked again.
    fn validate_metric_names(&self) -> Result<()> {
        let mut known = vec!["loss".to_owned()];
        for entry in self.entries() {
            match entry.metrics {
                Some(given) => known.extend(given.iter().map(metric::name_of)),
                None => known.extend(metric::DEFAULT_NAMES.map(str::to_owned)),
            }
        }
        let check = |name: &str| {
            let without_set = name.rsplit('/').next().unwrap_or(name);
            if without_set.ends_with("_loss") || known.iter().any(|known| known == without_set) {
                return Ok(());
            }
            let error = Error::unknown("metric", without_set, &known);
            let is_misspelt = engine_core::near_miss(without_set, &known).is_some();
            Err(if is_misspelt {
                error
            } else {
                error.hint(format!("list it in `metrics`, or use one of `{}`", known.join("`, `")))
            })
        };

        self.callbacks.iter().try_for_each(|callback| {
            callback
                .traits()
                .metric
                .map_or(Ok(()), |name| check(&name).map_err(|error| callback.blame(error.at("metric"))))
        })?;
        check(self.metric_name()).at("val_metric_name")
    }

    fn refuse_what_needs_validation(&self) -> Result<()> {
        let needs = |what: &str| {
            Error::new(format!("`{what}` needs validation, and there is none")).hint("set `validation_split`")
        };
        if let Some(callback) = self.callbacks.iter().find(|callback| callback.traits().needs_validation) {
            return Err(callback.blame(needs(callback.type_name())));
        }
        if self.lr_scheduler.callback().is_some_and(|callback| callback.traits().needs_validation) {
            return Err(needs(self.lr_scheduler.type_name()).at("lr_scheduler"));
        }
        let settings = [
            ("select", self.select == Some(Select::Best)),
            ("validate_every", self.validate_every.is_some()),
            ("validation_steps", self.validation_steps.is_some()),
            ("validation_dataloader", self.validation_dataloader.is_some()),
            ("val_metric_name", self.metric_name() != "loss"),
            ("minimize_val_metric", self.minimize_val_metric.is_some()),
        ];
        settings
            .into_iter()
            .find(|(_, is_set)| *is_set)
            .map_or(Ok(()), |(field, _)| Err(needs(field).at(field)))
    }
}
