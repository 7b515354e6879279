use super::{fit, numbers, open, run, strings, write_image};
use crate::sandbox::{Call, Sandbox};
use engine_data::{Dataset, InputKind, Reading, TargetKind, Task};
use serde_json::{Value, json};

fn table(text: &str, mut fields: Value) -> (Sandbox, Call) {
    let sandbox = Sandbox::new();
    fields["path"] = "table.csv".into();
    let call = run(sandbox.write("table.csv", text), "data::table", fields);
    (sandbox, call)
}

/// Row `x` of 100 is of the kind `rare` if it is below 10, and shares its `family` with three others.
fn hundred() -> String {
    let row = |x| format!("{x},{},f{},{}\n", if x < 10 { "rare" } else { "usual" }, x / 4, 2099 - x);
    format!("x,kind,family,year\n{}", (0..100).map(row).collect::<String>())
}

#[test]
fn the_task_follows_from_the_target_or_is_asked_for() {
    let task = |values: &str, fields: Value| {
        let rows: String = values.split(' ').map(|value| format!("1,{value}\n")).collect();
        let (_sandbox, call) = table(&format!("x,y\n{rows}"), fields);
        if call.code == Some(0) { format!("{:?}", fit(&open(call)).signature().target) } else { call.stderr }
    };
    let auto = |values: &str| task(values, json!({"target": "Y"}));
    assert_eq!(auto("1.0 0 1"), r#"Classes { labels: ["0", "1"] }"#);
    assert_eq!(auto("007 12 3"), r#"Classes { labels: ["3", "007", "12"] }"#);
    assert_eq!(auto("1 2 2.5"), r#"Values { names: ["y"] }"#);
    assert_eq!(
        auto(&(0..101).map(|value| value.to_string()).collect::<Vec<_>>().join(" ")),
        r#"Values { names: ["y"] }"#
    );
    assert!(auto("1 2 3").contains("set `task`"));
    assert_eq!(
        task("1 2 10", json!({"target": "y", "task": "classification"})),
        r#"Classes { labels: ["1", "2", "10"] }"#
    );
    assert!(auto("yes no ｙｅｓ").contains("look like one class"));
    assert!(auto("Yes no yes.").contains("\"relabel\""));
    assert_eq!(
        task("Yes no yes.", json!({"target": "y", "relabel": {"yes.": "Yes"}})),
        r#"Classes { labels: ["Yes", "no"] }"#
    );
}

#[test]
fn labels_are_trimmed_and_rows_without_one_are_left_out_aloud() {
    let (_sandbox, call) = table("x,y\n1, a \n2,\n3,NA\n4,b\n5,a\n", json!({"target": "y"}));
    let dataset = open(call.fails(0, &["left out 2 row(s)", "numbers: `x`", "2 classes"]));
    assert_eq!(strings(&dataset.split("train").unwrap(), "y"), "a b a");
}

#[test]
fn splits_are_stratified_and_seeded() {
    let test_rows = |seed| {
        let (_sandbox, call) =
            table(&hundred(), json!({"target": "kind", "splits": {"test": 0.2, "train": 0.8}, "seed": seed}));
        numbers(&open(call), "test", "x")
    };
    let rows = test_rows(1);
    assert_eq!((rows.len(), rows.iter().filter(|&&x| x < 10.0).count()), (20, 2));
    assert!(rows == test_rows(1) && rows != test_rows(2));
}

#[test]
fn groups_stay_together_and_out_of_the_model() {
    let (_sandbox, call) = table(
        &hundred(),
        json!({"target": "kind", "group": "family", "splits": {"train": 0.8, "test": 0.2}}),
    );
    let dataset = open(call);
    let rows = numbers(&dataset, "test", "x");
    assert!(
        rows.len() == 20
            && rows.chunks(4).all(|family| family[0] % 4.0 == 0.0 && family[3] == family[0] + 3.0)
    );
    assert_eq!(fit(&dataset).signature().inputs[0].kind, InputKind::Features { width: 2 });
}

#[test]
fn the_latest_rows_are_the_test_and_folds_in_time_never_train_on_the_future() {
    let fields = json!({"target": "x", "task": "regression", "time": "year", "splits": {"test": 0.1, "train": 0.9}, "folds": 2, "fold": 0});
    let (_sandbox, call) = table(&hundred(), fields);
    let dataset = open(call);
    for (split, rows) in [("train", 70..100), ("validation", 40..70), ("test", 0..10)] {
        assert_eq!(numbers(&dataset, split, "x"), Vec::from_iter(rows.map(f64::from)));
    }
}

#[test]
fn the_same_table_in_other_formats_gives_the_same_bytes() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.csv", "x,c,y\n1.5,u,p\n,v,q\n")
        .write("b.tsv", "Title\r\nx\tc\ty\t\r\n1,5\t u \tp\t\r\n?\tv\tq\t\r\n");
    sandbox.write("c.jsonl", "{\"x\": 1.5, \"c\": \"u\", \"y\": \"p\"}\n{\"y\": \"q\", \"c\": \"v\"}\n");
    let files = ["a.csv", "b.tsv", "c.jsonl"].map(|path| {
        let result =
            run(&sandbox, "data::table", json!({"path": path, "target": "y"})).succeeds().result("data");
        let read = |name| std::fs::read(result.join(name)).unwrap();
        let mut schema: Value = serde_json::from_slice(&read("dataset.json")).unwrap();
        assert_eq!(schema["reading"]["decimal"].take(), json!((path == "b.tsv").then_some(",")));
        (schema, read("columns.bin"), read("splits.bin"))
    });
    assert!(files[0] == files[1] && files[0] == files[2]);
}

#[test]
fn multiple_labels_come_from_columns_separators_or_lists() {
    for (text, fields) in [
        ("x,a,b\n1,1,0\n2,1,1\n3,0,0\n", json!({"target": ["a", "b"]})),
        ("x,a,b\n1,yes,False\n2,yes,True\n3,no,False\n", json!({"target": ["a", "b"]})),
        ("x,labels\n1,a\n2,b; a\n3,\n", json!({"target": "labels", "label_separator": ";"})),
        (
            "{\"x\":1,\"labels\":[\"a\"]}\n{\"x\":2,\"labels\":[\"b\",\"a\"]}\n{\"x\":3,\"labels\":[]}",
            json!({"target": "labels", "task": "multi_label"}),
        ),
    ] {
        let (_sandbox, call) = table(text, fields);
        let dataset = open(call);
        assert_eq!(
            fit(&dataset).signature().target,
            TargetKind::MultiLabel { labels: vec!["a".into(), "b".into()] }
        );
        assert_eq!(
            dataset.split("train").unwrap().arrays("labels").unwrap().as_slice().unwrap(),
            [1., 0., 1., 1., 0., 0.]
        );
    }
}

#[test]
fn text_numbers_and_image_paths_are_inputs_side_by_side() {
    let sandbox = Sandbox::new();
    write_image(&sandbox, "shop/a.png", [2, 2, 3], &[10]);
    write_image(&sandbox, "shop/more/b.png", [2, 2, 1], &[20]);
    sandbox
        .write("shop/items.csv", "photo,note,price,sold\na.png,very nice,1,yes\nmore\\b.png,not nice,2,no\n");
    let fields =
        json!({"path": "shop/items.csv", "target": "sold", "text": "note", "images": {"photo": "shop"}});
    let dataset = open(run(&sandbox, "data::table", fields.clone()));
    let preprocessing = fit(&dataset);
    assert_eq!(
        Vec::from_iter(preprocessing.signature().inputs.into_iter().map(|input| input.name)),
        ["features", "photo", "note"]
    );
    let input = Dataset::from_input(&sandbox.path("shop"), &preprocessing, &Reading::default()).unwrap();
    assert_eq!(input.pixels("photo").unwrap().as_slice().unwrap(), [[10; 12], [20; 12]].as_flattened());

    sandbox.write("shop/items.csv", "photo,note,price,sold\n../a.png,very nice,1,yes\n");
    run(&sandbox, "data::table", fields).fails(1, &["`photo`, row 1", "inside the folder"]);
}

#[test]
fn new_input_has_a_header_or_the_form_of_the_training_file() {
    let fields = json!({"columns": ["zip", "y", "size"], "target": "y", "types": {"zip": "category"}, "missing": ["-999"]});
    let (sandbox, call) = table("10,a,1\n20,b,2\n", fields);
    let preprocessing = fit(&open(call));
    for text in ["Size;Extra;ZIP\n-999;x;20\n", "20,b,-999\n", "20,-999\n"] {
        let input = Dataset::from_input(
            &sandbox.write("new.csv", text).path("new.csv"),
            &preprocessing,
            &Reading::default(),
        )
        .unwrap();
        assert!(strings(&input, "zip") == "20" && input.numbers("size").unwrap()[0].is_nan(), "{text}");
    }
    let error = Dataset::from_input(
        &sandbox.write("new.csv", "zip,weight\n20,1\n").path("new.csv"),
        &preprocessing,
        &Reading::default(),
    )
    .unwrap_err();
    assert!(error.to_string().contains("no column `size`"), "{error}");
}

#[test]
fn bad_settings_point_at_their_field() {
    for (fields, code, words) in [
        (json!({"target": "knd"}), 1, &["unknown column `knd`", "did you mean `kind`"][..]),
        (json!({"columns": ["a", "b"], "drop": ["c"]}), 2, &["unknown column `c`"]),
        (json!({"splits": {"train": 0.8, "test": 0.1}}), 2, &["add up to 0.9"]),
        (json!({"splits": {"train": 0.999, "test": 0.001}}), 1, &["`test` would be empty"]),
        (json!({"types": {"x": "numbr"}}), 2, &["did you mean `number`"]),
        (json!({"types": {"kind": "number"}}), 1, &["table.csv, line 2", "`rare` is not a number"]),
        (json!({"target": "kind", "drop": "kind"}), 1, &["cannot also be dropped"]),
        (json!({"folds": 3, "fold": 3}), 2, &["from 0 to 2"]),
        (json!({"delimter": ";"}), 2, &["did you mean `delimiter`"]),
    ] {
        table(&hundred(), fields).1.fails(code, words);
    }
}

#[test]
fn the_digits_example_is_the_whole_table() {
    let path = crate::sandbox::repository().join("examples/data/digits.csv");
    let sandbox = Sandbox::new();
    let dataset = open(run(
        &sandbox,
        "data::table",
        json!({"path": path, "target": "digit", "task": "classification"}),
    ));
    assert_eq!((dataset.task(), dataset.split("train").unwrap().len()), (Some(Task::Classification), 1797));
    assert_eq!(fit(&dataset).signature().inputs[0].kind, InputKind::Features { width: 64 });
}

#[test]
fn mixed_units_and_a_misspelt_label_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("kg.csv", "x,y\n2.5 kg,cat\n3 kg,puppy\n").write("g.csv", "x,y\n2500 g,cat\n30 g,puppy\n");
    sandbox.write("shares.csv", "x,y\n50%,cat\n0.4,puppy\n30%,cat\n");
    for (path, relabel, words) in [
        (json!({"train": "kg.csv", "test": "g.csv"}), json!({}), "in another file"),
        (json!("shares.csv"), json!({}), "percentage"),
        (json!("kg.csv"), json!({"pupy": "dog"}), "did you mean `puppy`"),
    ] {
        sandbox.pipeline(
            json!({"data": {"type": "data::table", "path": path, "target": "y", "relabel": relabel}}),
        );
        sandbox.run(&[]).fails(1, &[words]);
    }
}

#[test]
fn a_repeated_header_among_words_is_not_a_row() {
    let sandbox = Sandbox::new();
    sandbox.write("joined.csv", "colour,y\nred,no\nblue,yes\ncolour,y\nred,no\n");
    sandbox.pipeline(json!({"data": {"type": "data::table", "path": "joined.csv", "target": "y"}}));
    sandbox.run(&[]).fails(1, &["line 4", "repeats the header"]);
}

#[test]
fn a_code_below_the_first_rows_does_not_become_a_number() {
    let text = |last: &str| format!("x,y\n{}{last}\n", "10,1\n0,1\n".repeat(3000));
    for (last, column) in [("007,2", "`x`"), ("1,007", "`y`")] {
        table(&text(last), json!({"target": "y"})).1.fails(1, &["line 6002", column, "`007`", "`types`"]);
    }
    let fields = json!({"target": "y", "types": {"x": "number", "y": "category"}});
    let (_sandbox, call) = table(&text("007,007"), fields);
    assert_eq!(
        fit(&open(call)).signature().target,
        TargetKind::Classes { labels: vec!["1".into(), "007".into()] }
    );
    table("x,y\n1,9007199254740992\n2,9007199254740993\n", json!({"target": "y"}))
        .1
        .fails(1, &["too long", "`task`"]);
}

#[test]
fn what_would_be_misread_stops_the_step() {
    for (rows, words) in [
        ("01/01/2024,1\n".repeat(6000) + "02/01/2024,2\n", ["line 6002", "`day_first`"]),
        ("1000,1\n2000,2\n3 million,1\n".into(), ["line 4", "`units`"]),
        ("2,1.5\n".repeat(10) + "20,15\n", ["a total", "`comment`"]),
    ] {
        table(&format!("x,y\n{rows}"), json!({"target": "y"})).1.fails(1, &words);
    }
}

#[test]
fn na_among_codes_is_asked_about_where_it_would_be_lost() {
    let text = "x,region,y\n1,EU,a\nNA,NA,b\n3,APAC,a\n";
    for fields in [json!({"target": "region"}), json!({"target": "y", "group": "region"})] {
        table(text, fields).1.fails(1, &["line 3", r#"set `missing` to {"region": []}"#]);
    }
    table(&format!("{text}4,,b\n"), json!({"target": "y"})).1.fails(1, &["line 3", "`NA` may be a code"]);
    table(text, json!({"target": "y"})).1.succeeds();
    for (markers, labels) in [(json!([]), "EU NA APAC"), (json!(["NA"]), "EU APAC")] {
        let (_sandbox, call) = table(text, json!({"target": "region", "missing": {"Region": markers}}));
        assert_eq!(strings(&open(call).split("train").unwrap(), "region"), labels);
    }
}

#[test]
fn a_header_that_was_not_found_names_the_field_that_finds_it() {
    table("x  y\nu  a\nv  b\n", json!({"target": "label"})).1.fails(1, &["set `delimiter`"]);
    table("Sales, 2024\nx,label\nu,a\n", json!({"target": "label"})).1.fails(1, &["set `skip_rows`"]);
}

#[test]
fn prose_may_be_named_features() {
    let row = |at: usize| format!("{at}.5,this one has part number {at} and {} more,{}\n", at * 3, at % 2);
    let sandbox = Sandbox::new();
    sandbox.write("cars.csv", "price,features,label\n".to_owned() + &String::from_iter((0..40).map(row)));
    sandbox.engine(&["init", "cars.csv"]).succeeds();
    let inputs = fit(&open(sandbox.run(&[]))).signature().inputs;
    assert_eq!(Vec::from_iter(inputs.iter().map(|input| &input.name)), ["other_features", "features"]);
}

#[test]
fn categories_that_look_alike_are_named() {
    table("x,y\nBiscoe,a\nBISCOE,b\nDream,a\nBiscoe.,b\n", json!({"target": "y"}))
        .1
        .fails(0, &["warning: in column `x`, `BISCOE`, `Biscoe`, `Biscoe.` look alike", "`merge_spellings`"]);
}
