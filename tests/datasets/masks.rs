//! Which mask belongs to which image, and how predicted masks look.

use super::{fit, open, run, strings, write_image};
use crate::sandbox::{Call, Sandbox};
use engine_formats::image::{Mask, MaskPixel, MaskStyle};
use engine_random::Key;
use serde_json::{Value, json};

/// Writes an image of noise that starts with `number`, and a mask that has that number in binary.
fn write_pair(sandbox: &Sandbox, [image, mask]: [&str; 2], number: u8) {
    let noise = (1..64).map(|at| Key::new(number.into()).below(at, 256) as u8);
    write_image(sandbox, image, [8, 8, 1], &Vec::from_iter([number].into_iter().chain(noise)));
    write_image(sandbox, mask, [8, 8, 1], &Vec::from_iter((0..8).map(|bit| number >> bit & 1)));
}

fn segmentation(sandbox: &Sandbox, [images, masks]: [&str; 2], mut fields: Value) -> Call {
    (fields["images"], fields["masks"]) = (images.into(), masks.into());
    run(sandbox, "data::segmentation", fields)
}

/// The number of pairs, after checking that each image has its own mask.
#[track_caller]
fn count_right_pairs(call: Call) -> usize {
    let train = open(call).split("train").unwrap();
    let [images, masks] =
        ["image", "mask"].map(|column| train.pixels(column).unwrap().into_raw_vec_and_offset().0);
    for (image, mask) in images.chunks(64).zip(masks.chunks(64)) {
        assert_eq!(image[0], mask[..8].iter().rev().fold(0, |number, bit| 2 * number + bit));
    }
    train.len()
}

#[test]
fn names_that_differ_in_one_way_are_paired_in_two_folders_or_in_one() {
    let layouts = [
        ["f#.png", "f#_L.png"],
        ["town/town_#_leftImg8bit.png", "town/town_#_gtFine_labelIds.png"],
        ["#_sat.jpg", "#_mask.png"],
        ["image_#.png", "mask_#.png"],
        ["um_#.png", "um_road_#.png"],
        ["#_training.png", "#_manual1.gif"],
        ["case_#_0000.png", "case_#.png"],
        ["scan (#).png", "scan (#)_m.png"],
        ["p#/photo.png", "p#/truth.png"],
        ["#.jpg", "#.png"],
        ["photo_#.png", "mask_00#.png"],
    ];
    for (seed, layout) in (0..).zip(layouts) {
        for folders in [["images", "masks"], ["both", "both"]] {
            // Numbers alone, and two numbers that other files have the other way round.
            let id = |number: u8| {
                if seed % 2 == 0 { number.to_string() } else { format!("{}_{}", number / 4, number % 4) }
            };
            let (sandbox, count) =
                (Sandbox::new(), 3 + Key::new(seed).below(folders[0].len() as u64, 14) as u8);
            for number in 1..=count {
                let names = [0, 1]
                    .map(|side| format!("{}/{}", folders[side], layout[side].replace('#', &id(number))));
                write_pair(&sandbox, [&names[0], &names[1]], number);
            }
            assert_eq!(
                count_right_pairs(segmentation(&sandbox, folders, json!({}))),
                usize::from(count),
                "{layout:?}"
            );
        }
    }
}

#[test]
fn several_kinds_of_masks_are_a_question_that_a_pattern_answers() {
    let (sandbox, folders) = (Sandbox::new(), ["images", "masks"]);
    for number in 1..4 {
        write_pair(
            &sandbox,
            [&format!("images/{number}_left.png"), &format!("masks/{number}_gt_ids.png")],
            number,
        );
        write_image(&sandbox, &format!("masks/{number}_gt_color.png"), [8, 8, 1], &[7, 9]);
    }
    segmentation(&sandbox, folders, json!({})).fails(1, &["`mask_names`", "`*_gt_color`, `*_gt_ids`"]);
    for fields in
        [json!({"mask_names": "*_gt_ids"}), json!({"image_names": "*left", "mask_names": "*gt_ids.png"})]
    {
        assert_eq!(count_right_pairs(segmentation(&sandbox, folders, fields)), 3);
    }
    segmentation(&sandbox, folders, json!({"mask_names": "*_seg"})).fails(1, &["no masks named `*_seg`"]);
}

#[test]
fn files_that_only_have_other_numbers_are_never_paired() {
    let sandbox = Sandbox::new();
    for number in 1..5 {
        write_pair(
            &sandbox,
            [&format!("images/2007_{number}.png"), &format!("masks/2008_{number}.png")],
            number,
        );
    }
    segmentation(&sandbox, ["images", "masks"], json!({})).fails(1, &["no mask's name is like an image's"]);
}

#[test]
fn zeros_before_a_number_count_only_where_they_tell_files_apart() {
    let sandbox = Sandbox::new();
    for (number, [image, mask]) in
        (1..).zip([["1", "001"], ["10", "010"], ["0", "000"], ["02", "02"], ["2", "2"]])
    {
        write_pair(&sandbox, [&format!("images/{image}.png"), &format!("masks/{mask}.png")], number);
    }
    assert_eq!(count_right_pairs(segmentation(&sandbox, ["images", "masks"], json!({}))), 5);
}

#[test]
fn images_without_masks_are_left_out_and_bad_masks_are_named_at_once() {
    let (sandbox, folders) = (Sandbox::new(), ["images", "masks"]);
    for number in 1..9 {
        let mask = format!(
            "{}/{number}{}.png",
            if number < 7 { "masks" } else { "lost" },
            if number == 2 { "_seg" } else { "" }
        );
        write_pair(&sandbox, [&format!("images/{number}.png"), &mask], number);
    }
    assert_eq!(
        count_right_pairs(
            segmentation(&sandbox, folders, json!({})).fails(0, &["2 image(s) without a mask"])
        ),
        6
    );

    sandbox.write("images/3.png", "").write("masks/4.png", "<html>");
    write_image(&sandbox, "masks/5.png", [4, 8, 1], &[77]);
    write_image(&sandbox, "masks/9.png", [8, 8, 1], &[0]);
    segmentation(&sandbox, folders, json!({})).fails(1, &["4 files", "3.png", "4.png", "5.png", "9.png"]);
    let dataset = open(segmentation(&sandbox, folders, json!({"skip_unreadable": true})));
    assert_eq!(strings(&dataset.split("train").unwrap(), "file"), "1.png 2.png 6.png");
    assert_eq!(fit(&dataset).signature().target.labels(), ["0", "1"]);
}

#[test]
fn predicted_masks_have_the_values_colours_or_palette_of_the_training_masks() {
    use MaskPixel::{Colour, Value};
    let (red, palette) = ([200, 0, 0], Some(vec![[0; 3], [128, 0, 0], [0, 128, 0], [9, 9, 99]]));
    for (pixels, palette, fields) in [
        ([Value(1), Value(3)], None, json!({})),
        ([Value(0), Value(1)], None, json!({"labels": ["cell", "wall"]})),
        ([Value(0), Value(40_000)], None, json!({"threshold": 100})),
        ([Colour(red), Value(80)], None, json!({})),
        ([Value(0), Colour(red)], None, json!({"colors": {"sky": [0, 0, 0], "car": red}})),
        ([Value(3), Value(1)], palette, json!({})),
    ] {
        let (sandbox, style) = (Sandbox::new(), MaskStyle { pixels: pixels.into(), palette });
        let classes = ndarray::Array2::from_shape_fn([4, 4], |(_, column)| column as u8 / 2);
        write_image(&sandbox, "images/a.png", [4, 4, 1], &[10, 10, 200, 200]);
        style.write_png(&sandbox.write("masks/a.png", "").path("masks/a.png"), classes.view()).unwrap();
        let mut data = fields;
        (data["type"], data["images"], data["masks"]) =
            ("data::segmentation".into(), "images".into(), "masks".into());
        let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "unet", "channels": [8]},
            "optimizer": {"type": "adamw", "learning_rate": 0.02}, "train_steps": 60});
        sandbox.pipeline(json!({"data": data, "model": model})).run(&[]).succeeds();
        sandbox.engine(&["predict", "model", "images", "--masks", "found"]).succeeds();
        let found = Mask::read(&sandbox.path("found/a.png")).unwrap();
        assert_eq!(
            ([found.pixel(1, 0), found.pixel(1, 3)], found.palette()),
            (pixels, style.palette.as_ref())
        );
    }
}

#[test]
fn in_one_folder_a_second_mask_is_named_and_no_photo_is_its_own_mask() {
    let sandbox = Sandbox::new();
    for number in 1..4 {
        write_pair(&sandbox, [&format!("both/{number}.png"), &format!("both/{number}_mask.png")], number);
        write_pair(&sandbox, [&format!("photos/{number}.png"), "both/2_mask_1.png"], number);
    }
    segmentation(&sandbox, ["both"; 2], json!({})).fails(1, &["2_mask_1.png: this mask has no image"]);
    segmentation(&sandbox, ["photos"; 2], json!({})).fails(1, &["no mask's name is like an image's"]);
}
