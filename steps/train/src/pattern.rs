//! Naming parameters in a config.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

/// Recognises a parameter by its own name or that of a layer around it. `*` stands for any text.
pub fn matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let (itself, inside) = (WildMatch::new(pattern), WildMatch::new(&format!("{pattern}.*")));
    move |name| itself.matches(name) || inside.matches(name)
}

/// These names and those of all the layers around them.
pub fn with_layers<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    names.flat_map(|name| name.match_indices('.').map(|(end, _)| &name[..end]).chain([name])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_matches_its_own_parameters_only() {
        let names = ["layers.1.weight", "layers.1.bias", "layers.10.bias"];
        assert_eq!(names.map(matcher("layers.1")), [true, true, false]);
        assert_eq!(names.map(matcher("*.bias")), [false, true, true]);
        assert_eq!(names.map(matcher("layer")), [false; 3]);
    }
}
