//! What happens to a gradient: it is unscaled, clipped and handed to an optimizer. Back ends only decide when and where.

use engine_ir::{Expression, Role};
use engine_kernels::{Double, Number};
use engine_passes::Parameters;

use crate::{Error, MoveTowards, Piece, Result, Tracer};

/// The second half of an update.
pub struct Step<'a> {
    /// The model's parameters.
    pub parameters: &'a Parameters,
    /// Their optimizers.
    pub optimizers: &'a dyn Optimizers,
    /// For each parameter.
    pub settings: &'a [Setting],
    /// What the gradient is multiplied by.
    pub scaling: Scaling,
    /// The limit of each number of the scaled gradient.
    pub clip_value: Option<f32>,
    /// Whether a [blend](crate::Backend::blend) is likely to follow at once, so that both can be one program.
    pub is_averaged: bool,
}

/// Optimizers, by the numbers of their groups of parameters.
pub trait Optimizers: Sync {
    /// Whether a parameter can be moved only when two sums over all of it are known.
    fn needs_norms(&self, group: usize) -> bool;

    /// Moves a piece or, if it needs norms, prepares it and returns its part of those sums.
    fn update(&self, group: usize, piece: Piece) -> [f32; 2];

    /// Moves a prepared piece.
    fn finish(&self, group: usize, piece: Piece, totals: [f64; 2]);
}

/// What one parameter's optimizer is told in one update.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Setting {
    /// The number of its group.
    pub group: usize,
    /// The learning rate.
    pub rate: f32,
    /// What depends on how often the parameter has been updated.
    pub corrections: [f32; 2],
}

/// How the whole gradient is scaled.
#[derive(Clone, Copy, PartialEq)]
pub struct Scaling {
    /// What the loss was multiplied by, if it was. An update that overflows is then skipped, and later ones go on.
    pub loss_scale: Option<f64>,
    /// The norm that the gradient is scaled down to.
    pub clip_norm: Option<f64>,
}

impl Scaling {
    /// The second and third argument of [`formula`](Self::formula).
    pub fn arguments(self) -> [f64; 2] {
        [self.loss_scale.unwrap_or(1.0), self.clip_norm.unwrap_or(-1.0)]
    }

    /// The factor, from the sum of the gradient's squares, the loss scale and a norm, or a negative number for none.
    pub fn formula<N: Number>([squares, loss_scale, clip_norm]: [N; 3]) -> N {
        let one = N::of(1.0);
        let clip = (clip_norm / (squares.sqrt() / loss_scale + one / 1e6)).at_most(one);
        one / loss_scale * clip_norm.if_below(N::of(0.0), one, clip)
    }

    /// The factor, for a back end that has the sum on the host.
    pub fn factor(self, squares: f64) -> f32 {
        let [loss_scale, clip_norm] = self.arguments();
        Self::formula([squares, loss_scale, clip_norm].map(Double)).0 as f32
    }
}

impl Step<'_> {
    /// Whether a parameter has a gradient, which counts in the norm, and not a batch statistic in its place.
    pub fn is_learned(&self, parameter: usize) -> bool {
        self.parameters[parameter].role == Role::Learned
    }

    /// Those of `parameters` that count in the norm.
    pub fn learned(&self, parameters: &[usize]) -> Vec<usize> {
        parameters.iter().copied().filter(|&parameter| self.is_learned(parameter)).collect()
    }

    /// Whether a parameter has to be [finished](Self::finish).
    pub fn needs_norms(&self, parameter: usize) -> bool {
        self.is_learned(parameter) && self.optimizers.needs_norms(self.settings[parameter].group)
    }

    /// Whether two parameters follow the same rule in this update.
    fn treats_alike(&self, parameters: [usize; 2]) -> bool {
        let [a, b] = parameters.map(|at| (self.parameters[at].role, self.settings[at], self.is_vector(at)));
        a == b
    }

    /// Moves a piece of a parameter, or prepares it and returns its part of the two sums.
    pub fn update(&self, parameter: usize, piece: Piece) -> [f32; 2] {
        if let Role::Statistic { momentum: share } = self.parameters[parameter].role {
            return piece.unscaled().apply(MoveTowards { share });
        }
        let piece = self.tell(parameter, piece);
        let piece = if let Some(limit) = self.clip_value { piece.clipped(limit) } else { piece };
        self.optimizers.update(self.settings[parameter].group, piece)
    }

    /// Moves a prepared piece, given the two sums over its parameter.
    pub fn finish(&self, parameter: usize, piece: Piece, totals: [f64; 2]) {
        self.optimizers.finish(
            self.settings[parameter].group,
            self.tell(parameter, piece).unscaled(),
            totals,
        );
    }

    /// For a device that compiles them: the distinct rules of these parameters, and the position of each one's.
    pub fn rules(&self, parameters: &[usize]) -> Result<(Vec<Expression>, Vec<usize>)> {
        let (mut models, mut rules, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
        for &parameter in parameters {
            let known = models.iter().position(|&model| self.treats_alike([model, parameter]));
            chosen.push(known.unwrap_or(models.len()));
            if known.is_none() {
                models.push(parameter);
                rules.push(traced(|piece| _ = self.update(parameter, piece))?);
            }
        }
        Ok((rules, chosen))
    }

    /// The same for the rule that [finishes](Self::finish) a parameter.
    pub fn finishing_rule(&self, parameter: usize, totals: [f64; 2]) -> Result<Expression> {
        traced(|piece| self.finish(parameter, piece, totals))
    }

    fn tell<'a, 'b>(&self, parameter: usize, piece: Piece<'a, 'b>) -> Piece<'a, 'b> {
        let Setting { rate, corrections, .. } = self.settings[parameter];
        Piece { rate, corrections, is_vector: self.is_vector(parameter), ..piece }
    }

    fn is_vector(&self, parameter: usize) -> bool {
        self.parameters[parameter].shape.len() <= 1
    }
}

fn traced(update: impl FnOnce(Piece)) -> Result<Expression> {
    Tracer::trace(update).ok_or_else(|| Error::new("on a GPU, an optimizer must apply a rule to each piece"))
}
