//! Adding a second, fixed model to a graph.

use engine_ir::{Graph, Op, Result, Role, Value};

/// Adds the nodes of `other`, which reads the inputs of the same names. Its layers and parameters get `prefix` before
/// their names, and learn nothing. Returns what stands for its `output`.
pub fn graft(graph: &mut Graph, other: &Graph, prefix: &str, output: Value) -> Result<Value> {
    let mut values = vec![output; other.value_count()];
    for node in other.nodes() {
        let mut op = node.op.clone();
        if let Op::Parameter(declaration) = &mut op {
            (declaration.name, declaration.role) = (format!("{prefix}{}", declaration.name), Role::Fixed);
        }
        graph.move_to(&format!("{prefix}{}", node.layer).into(), false);
        let outputs = if let Op::Input(input) = &op {
            let namesake =
                graph.nodes().iter().find(|it| matches!(&it.op, Op::Input(own) if own.name == input.name));
            namesake
                .ok_or_else(|| graph.error(format!("there is no input `{}`", input.name)))?
                .outputs
                .clone()
        } else {
            graph.push_many(op, &Vec::from_iter(node.inputs.iter().map(|input| values[input.index()])))?
        };
        node.outputs.iter().zip(outputs).for_each(|(old, new)| values[old.index()] = new);
    }
    graph.move_to(&"".into(), false);
    Ok(values[output.index()])
}
