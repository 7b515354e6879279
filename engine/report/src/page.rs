//! The page's files and its data, joined into one document.

/// Each file of `page/`, in the order in which `index.html` includes them.
macro_rules! assets {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../page/", $name)))),*] };
}

const TEMPLATE: &str = include_str!("../page/index.html");
const ASSETS: [(&str, &str); 23] = assets![
    "vendor/uPlot.LICENSE",
    "vendor/dagre.LICENSE",
    "vendor/uPlot.min.css",
    "layout.css",
    "sections.css",
    "vendor/uPlot.iife.min.js",
    "vendor/dagre.min.js",
    "dom.js",
    "format.js",
    "trials.js",
    "ranking.js",
    "filter.js",
    "sidebar.js",
    "graph.js",
    "series.js",
    "scale.js",
    "tooltip.js",
    "chart.js",
    "curves.js",
    "tables.js",
    "diagnosis.js",
    "outputs.js",
    "main.js",
];

/// The page for `data`, which is JSON.
pub fn html(data: &str) -> String {
    let include =
        |page: String, (name, content): &(&str, &str)| page.replacen(&format!("{{{{{name}}}}}"), content, 1);
    // With no `<` in it, nothing in the data can end its element or open a comment.
    ASSETS.iter().fold(TEMPLATE.to_owned(), include).replacen("{{data}}", &data.replace('<', "\\u003c"), 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_asset_has_its_place_and_data_stays_in_its_element() {
        let page = html(r#"["</script><!-- {{main.js}}"]"#);
        assert!(ASSETS.iter().all(|(_, content)| page.contains(content)));
        assert_eq!(TEMPLATE.matches("{{").count(), ASSETS.len() + 1);
        assert!(page.contains(r#"["\u003c/script>\u003c!-- {{main.js}}"]"#));
        assert_eq!(page.matches("</script").count(), TEMPLATE.matches("</script").count());
    }
}
