//! The readers of users' files.

use std::path::Path;

use engine_formats::image::{self, Fit, Mask};
use engine_formats::table::{Kind, Options, Table};
use engine_formats::{Array, Result, idx, numpy, safetensors};

use super::{Draws, fuzz};
use crate::sandbox::{Sandbox, repository};

const SYNTAX: [&str; 24] = [
    ",", ";", "\t", "\"", "\"\"", "\n", "\r", " ", ".", "-", "é", "\u{a0}", "NaN", "%", "$", "1/2/2024",
    "e9", "(", ")", "[", "{", "}", "\\", "'",
];

const PARQUET: [&str; 3] = ["snappy.parquet", "zstd.parquet", "lz4.parquet"];

fn fixtures(names: &[&str]) -> Vec<Vec<u8>> {
    names
        .iter()
        .map(|name| std::fs::read(repository().join("formats/tests/fixtures").join(name)).unwrap())
        .collect()
}

fn fuzz_files(target: &str, cases: u64, good: &[Vec<u8>], read: impl Fn(&Path, &mut Draws) -> Result<()>) {
    let sandbox = Sandbox::new();
    fuzz(target, cases, |draws| {
        let original = draws.pick(good);
        let path = sandbox.overwrite("input", &draws.bytes(original, &SYNTAX));
        read(&path, draws).inspect_err(|error| assert_eq!(error.path, path)).is_ok()
    });
}

fn check_whole(array: Array) {
    assert_eq!(array.floats().shape(), array.shape());
    assert_eq!(array.chunks().map(|chunk| chunk.integers().len()).sum::<usize>(), array.floats().len());
}

fn read_table(path: &Path, draws: &mut Draws) -> Result<()> {
    let options = match draws.below(8) {
        0 => Options { delimiter: Some(*draws.pick(b" ,-.")), header: Some(false), ..Options::default() },
        1 => Options {
            quotes: Some(false),
            comment: Some("é".into()),
            skip_rows: Some(1),
            ..Options::default()
        },
        _ => Options::default(),
    };
    let table = Table::open(&[path], &options)?;
    let mut columns = Vec::new();
    for name in table.names().iter().filter(|name| *name != "tags") {
        columns.push((name.clone(), if draws.below(6) == 0 { Kind::Text } else { table.infer(name)? }));
    }
    let mut cells = 0;
    let contents = table.read(&columns, |block| {
        cells += block.cells().len();
        assert!(block.cells().iter().all(|cell| !cell.is_infinite()));
        Result::Ok(())
    })?;
    assert_eq!(cells, contents.rows[0] * columns.len());
    Ok(())
}

#[test]
fn idx() {
    let file = |element: u8, size: usize| {
        [&[0, 0, element, 2, 0, 0, 0, 2, 0, 0, 0, 3][..], &vec![7; 6 * size]].concat()
    };
    fuzz_files("idx", 500, &[file(8, 1), file(0x0b, 2), file(0x0e, 8)], |path, _| {
        idx::read(path, path.parent().unwrap()).map(check_whole)
    });
}

#[test]
fn numpy() {
    let file = |header: &str| {
        [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &[7; 24]].concat()
    };
    let mut good = fixtures(&["others.npz"]);
    good.push(file("{'descr': '>f4', 'fortran_order': True, 'shape': (2, 1, 3), }\n"));
    good.push(file("{'descr': '|b1', 'fortran_order': False, 'shape': (24,), }\n"));
    fuzz_files("numpy", 500, &good, |path, _| {
        let scratch = path.parent().unwrap();
        numpy::read(path, scratch)
            .or_else(|_| numpy::Archive::open(path)?.array("flags", scratch))
            .map(check_whole)
    });
}

#[test]
fn safetensors() {
    fuzz_files("safetensors", 300, &fixtures(&["numbers.safetensors"]), |path, _| {
        let reader = safetensors::Reader::open(path)?;
        reader.names().iter().try_for_each(|name| {
            reader.floats(name)?;
            reader.array(name, &std::env::temp_dir()).map(check_whole)
        })
    });
}

#[test]
fn text_tables() {
    let good = [
        "town,size,born,code\nAix,1200.5,2024-03-01,007\n\"Bâle, \"\"CH\"\"\",,2024-03-25T10:00:00Z,12\nCork,-3,,007\n",
        "Title\r\n\r\nprice;share;day;\r\n1.200,5 €;40%;25/03/2024;\r\n(3) ;0;1 Mar 2024 1:30 PM;\r\n",
        "note\tn\n\"two\nlines\"\t1\nplain\t2\n",
        "{\"a\": 1.5, \"b\": \"x\\u00e9\", \"tags\": [1, \"t\"]}\n{\"b\": null, \"c\": true, \"a\": NaN}\n",
    ];
    fuzz_files("text tables", 500, &good.map(Vec::from), read_table);
}

#[test]
fn parquet() {
    fuzz_files("parquet", 200, &fixtures(&PARQUET), read_table);
}

#[test]
fn a_damaged_parquet_page_is_reported_without_a_panic() {
    let (sandbox, mut damaged) = (Sandbox::new(), 0);
    for (target, case) in super::FOUND {
        let (mut draws, good) = (Draws::new(target, case), fixtures(&PARQUET));
        let original = draws.pick(&good);
        sandbox.write("table.parquet", draws.bytes(original, &SYNTAX));
        let step = serde_json::json!({"type": "data::table", "path": "table.parquet", "drop": "tags"});
        let stderr = sandbox.pipeline(serde_json::json!({"data": step})).run(&[]).stderr;
        damaged += usize::from(stderr.contains("it is damaged"));
    }
    assert!(damaged > 0);
}

#[test]
fn images() {
    let names = [
        "mask.png",
        "deep.png",
        "palette.gif",
        "picture.bmp",
        "picture.webp",
        "progressive.jpg",
        "rotated.jpg",
        "tiff/tiff_lzw.tif",
        "tiff/big.tif",
        "tiff/jpeg.tif",
        "tiff/mask.tif",
        "tiff/float.tif",
        "tiff/fax.tif",
    ];
    fuzz_files("images", 200, &fixtures(&names), |path, _| {
        // Within the limit on pixels a case could take a second, and find nothing that a small one does not.
        if image::shape(path)?.iter().product::<usize>() < 1 << 20 {
            image::read(path, [5, 7, 3], Fit::Crop)?;
            image::read_with_levels(path, [5, 7, 1], Fit::Crop)?;
            let mask = Mask::read(path)?;
            mask.colour(mask.pixel(mask.size[0] - 1, mask.size[1] - 1));
        }
        Ok(())
    });
}
