//! Between a module's tensors and flat arrays.

use ::dfdx::nn::tensor_collection::{
    RecursiveWalker, TensorCollection, TensorOptions, TensorVisitor, ViewTensorName, ViewTensorRef,
};
use ::dfdx::shapes::Shape;
use ::dfdx::tensor::{Cpu, CpuError, Gradients, Tensor, TensorFromVec};

/// One tensor of a module.
pub struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    /// Whether an optimizer changes it. The others, such as batch norm's averages, the module changes.
    pub is_learned: bool,
    pub values: Vec<f32>,
}

/// The module whose tensors are `values`, in the order of [`list`].
pub fn assemble<M: TensorCollection<f32, Cpu, To<f32, Cpu> = M>>(device: &Cpu, values: &[&[f32]]) -> M {
    let mut visitor = Assemble { device, values: values.iter() };
    let built = M::iter_tensors(&mut RecursiveWalker { m: (), f: &mut visitor });
    built.ok().flatten().expect("the graph has each tensor in its shape")
}

/// The module's tensors, or with `gradients`, their gradients.
pub fn list<M: TensorCollection<f32, Cpu>>(
    module: &M,
    gradients: Option<&mut Gradients<f32, Cpu>>,
) -> Vec<Entry> {
    let mut visitor = List { gradients, entries: Vec::new() };
    M::iter_tensors(&mut RecursiveWalker { m: (module, String::new()), f: &mut visitor })
        .expect("memory for gradients");
    visitor.entries
}

struct Assemble<'a> {
    device: &'a Cpu,
    values: std::slice::Iter<'a, &'a [f32]>,
}

impl TensorVisitor<f32, Cpu> for Assemble<'_> {
    type Viewer = ();
    type Err = CpuError;
    type E2 = f32;
    type D2 = Cpu;

    fn visit<S: Shape>(
        &mut self,
        options: TensorOptions<S, f32, Cpu>,
        (): (),
    ) -> Result<Option<Tensor<S, f32, Cpu>>, CpuError> {
        self.values
            .next()
            .map(|values| self.device.try_tensor_from_vec(values.to_vec(), options.shape))
            .transpose()
    }
}

struct List<'a> {
    gradients: Option<&'a mut Gradients<f32, Cpu>>,
    entries: Vec<Entry>,
}

impl TensorVisitor<f32, Cpu> for List<'_> {
    type Viewer = (ViewTensorRef, ViewTensorName);
    type Err = CpuError;
    type E2 = f32;
    type D2 = Cpu;

    fn visit<S: Shape>(
        &mut self,
        options: TensorOptions<S, f32, Cpu>,
        (tensor, name): (&Tensor<S, f32, Cpu>, String),
    ) -> Result<Option<Tensor<S, f32, Cpu>>, CpuError> {
        let values = match &mut self.gradients {
            Some(gradients) => {
                // What the output does not depend on has no gradient yet.
                gradients.try_alloc_for(tensor)?;
                gradients.get(tensor).as_vec()
            }
            None => tensor.as_vec(),
        };
        let shape = options.shape.concrete().into_iter().collect();
        self.entries.push(Entry { name, shape, is_learned: options.do_gradient_update, values });
        Ok(None)
    }
}
